package testbed

import (
	"net"
	"time"
)

// NetConn hands over the socket, for reading a stream without parsing it. What
// the Client has read ahead is lost.
func (c *Client) NetConn() net.Conn {
	c.bed.Helper()
	c.bed.Must(c.conn.SetDeadline(time.Time{}))
	return c.conn
}
