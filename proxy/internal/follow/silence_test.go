package follow

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type countedStream struct {
	bytes  atomic.Uint64
	closed bool
}

func (s *countedStream) WireBytes() uint64 { return s.bytes.Load() }
func (s *countedStream) Close()            { s.closed = true }

func TestASilentPeerIsPingedAndThenDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stream countedStream
		pings := 0
		watch := silenceWatch{timeout: 8 * time.Second, interval: time.Second, tick: func(ping bool) {
			if ping {
				pings++
			}
		}}
		time.AfterFunc(4500*time.Millisecond, func() { stream.bytes.Add(1) })
		began := time.Now()
		ctx, end := context.WithCancelCause(t.Context())
		watch.run(ctx, end, &stream)
		// It is heard at the fifth tick. Pings start two seconds into each silence.
		if took := time.Since(began); took != 13*time.Second || pings != 3+7 || !stream.closed {
			t.Errorf("ended after %s and %d pings, with %v", took, pings, context.Cause(ctx))
		}
	})
}
