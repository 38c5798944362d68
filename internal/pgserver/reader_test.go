package pgserver

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// hastyConn sends more right behind the last message of a SCRAM exchange.
type hastyConn struct {
	net.Conn
	more string
}

func (h hastyConn) Write(p []byte) (int, error) {
	if p[0] != 'p' || !strings.Contains(string(p), ",p=") {
		return h.Conn.Write(p)
	}
	_, err := h.Conn.Write([]byte(string(p) + h.more))
	return len(p), err
}

func TestReaderHasWhatFollowedThePassword(t *testing.T) {
	more := strings.Repeat("0123456789", 100)
	received := make(chan string, 1)
	f := start(t, alice(), func(_ context.Context, c *Conn) {
		_ = c.Ready(nil) // the client notices
		rest, _ := io.ReadAll(c.Reader())
		received <- string(rest)
	})
	settings := must(pgconn.ParseConfig("host=127.0.0.1 user=alice sslmode=disable password=" + password))
	settings.DialFunc = func(context.Context, string, string) (net.Conn, error) {
		return hastyConn{f.dial(), more}, nil
	}
	check(t, must(pgconn.ConnectConfig(t.Context(), settings)).Conn().Close())
	if got := <-received; got != more {
		t.Errorf("the handler read %d of %d bytes", len(got), len(more))
	}
}
