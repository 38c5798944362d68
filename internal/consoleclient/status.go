package consoleclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/walproxy/walproxy/internal/status"
)

// Status returns the proxy's status, and the JSON that it came as.
func (c *Client) Status(ctx context.Context) (doc status.Proxy, text string, err error) {
	rows, err := c.Run(ctx, "SHOW STATUS")
	if err != nil {
		return doc, "", err
	}
	if len(rows) != 1 {
		return doc, "", errors.New("SHOW STATUS did not return one row")
	}
	if err := json.Unmarshal([]byte(rows[0]["status"]), &doc); err != nil {
		return doc, "", fmt.Errorf("SHOW STATUS: %w", err)
	}
	return doc, rows[0]["status"], nil
}
