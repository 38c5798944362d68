package follow

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
)

// silenceWatch notices a peer that has fallen silent. It counts the stream's
// bytes, which keeps the clock off the commit path.
type silenceWatch struct {
	timeout, interval time.Duration
	// tick is called at intervals, with ping set when the peer should be asked for a reply.
	tick func(ping bool)
}

// watched is what the watch needs of a *pgclient.Stream.
type watched interface {
	WireBytes() uint64
	Close()
}

// run ends ctx once the peer has been silent for the timeout. However ctx ends, it then closes the stream.
func (w silenceWatch) run(ctx context.Context, end context.CancelCauseFunc, stream watched) {
	pings := make(chan bool, 1)
	var ticker sync.WaitGroup
	defer ticker.Wait()
	ticker.Go(func() { // apart, because a write to a silent peer can block
		for ping := range pings {
			w.tick(ping)
		}
	})
	defer close(pings)
	defer stream.Close()

	heard := time.Now()
	seen := stream.WireBytes()
	for backoff.Sleep(ctx, min(w.interval, w.timeout/4)) {
		if bytes := stream.WireBytes(); bytes != seen {
			heard = time.Now()
			seen = bytes
		}
		silence := time.Since(heard)
		if silence >= w.timeout {
			end(fmt.Errorf("timed out after %s of silence", w.timeout))
		}
		select {
		case pings <- silence >= w.timeout/4:
		default:
		}
	}
}
