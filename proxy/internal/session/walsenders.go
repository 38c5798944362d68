package session

// Backups and logical replication take walsenders upstream, and keep them for long. If they
// took the last one while the proxy was reconnecting, commits would wait until they were done.

import (
	"context"
	"errors"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
)

const (
	// reconnectTime is long enough for the proxy's next attempt. If that
	// fails for another reason, clients are not kept from the upstream.
	reconnectTime = 3 * time.Second
	reconnectPoll = 20 * time.Millisecond
)

var errStreamComesFirst = errors.New("the proxy's own stream lacks a walsender, and comes first: raise max_wal_senders")

// giveWay is for a connection that has just taken a walsender. It fails, and the
// connection must be closed, if the proxy then finds none for itself.
func giveWay(ctx context.Context, upstream Upstream) error {
	for began := time.Now(); upstream.Outage() > 0 && time.Since(began) < reconnectTime; {
		if upstream.LacksWalsender() {
			return errStreamComesFirst
		}
		if !backoff.Sleep(ctx, reconnectPoll) {
			return context.Cause(ctx)
		}
	}
	return nil
}
