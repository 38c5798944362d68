package consoleclient

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
)

// Status returns the proxy's status, and the JSON that it came as.
func (c *Client) Status(ctx context.Context) (doc status.Proxy, text string, err error) {
	return c.status(ctx, "SHOW STATUS")
}

// FreshStatus is Status once the proxy has looked at its group anew, which may
// take 10 s. A release that lacks the command knows nothing of its group.
func (c *Client) FreshStatus(ctx context.Context) (doc status.Proxy, text string, err error) {
	doc, text, err = c.status(ctx, "SHOW FRESH STATUS")
	if pgclient.HasCode(err, pgerrcode.SyntaxError) {
		return c.Status(ctx)
	}
	return doc, text, err
}

func (c *Client) status(ctx context.Context, command string) (doc status.Proxy, text string, err error) {
	row, err := c.row(ctx, command)
	if err != nil {
		return doc, "", err
	}
	if err := json.Unmarshal([]byte(row["status"]), &doc); err != nil {
		return doc, "", fmt.Errorf("%s: %w", command, err)
	}
	return doc, row["status"], nil
}
