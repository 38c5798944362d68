package consoleclient

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/walproxy/walproxy/internal/status"
)

// Status returns the proxy's status, and the JSON that it came as.
func (c *Client) Status(ctx context.Context) (doc status.Proxy, text string, err error) {
	row, err := c.row(ctx, "SHOW STATUS")
	if err != nil {
		return doc, "", err
	}
	if err := json.Unmarshal([]byte(row["status"]), &doc); err != nil {
		return doc, "", fmt.Errorf("SHOW STATUS: %w", err)
	}
	return doc, row["status"], nil
}
