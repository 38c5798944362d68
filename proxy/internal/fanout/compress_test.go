package fanout

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/walproxy/walproxy/protocol"
)

func TestOnlyAsynchronousClientsQueueToCompress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := &Clients{compressionTurns: newCompressionTurns()}
		startCompressing := func(synchronous bool) (done *atomic.Bool) {
			w := &sender{client: &Client{set: set}, compressor: &protocol.Compressor{}}
			w.client.synchronous.Store(synchronous)
			done = new(atomic.Bool)
			go func() {
				_, err := w.compress(protocol.Keepalive{}.Append(nil))
				done.Store(err == nil)
			}()
			synctest.Wait()
			return done
		}
		for range cap(set.compressionTurns) {
			set.compressionTurns <- struct{}{}
		}

		first, second := startCompressing(false), startCompressing(false)
		if first.Load() || second.Load() {
			t.Error("an asynchronous client did not wait for its turn")
		}
		if !startCompressing(true).Load() {
			t.Error("a synchronous client waits behind asynchronous ones")
		}
		<-set.compressionTurns
		synctest.Wait()
		if !first.Load() || !second.Load() {
			t.Error("a free turn did not pass from client to client")
		}
	})
}
