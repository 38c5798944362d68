package consoleclient

import "context"

// ShareSlots tells another proxy of the group what this one knows of its slots, and returns what that one does.
func (c *Client) ShareSlots(ctx context.Context, letter string) (reply string, err error) {
	row, err := c.row(ctx, "SHARE SLOTS", letter)
	return row["slots"], err
}
