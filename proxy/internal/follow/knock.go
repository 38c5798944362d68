package follow

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walproxy/walproxy/internal/pgclient"
)

// knockTimeout bounds the wait for hosts while no standby has answered.
const knockTimeout = 2 * time.Second

// Knock logs in to every host under a name, and stays until lingering ends. A
// handover that then finds the name on its standby knows that this proxy reaches
// it, whatever address each of them uses. It returns how many hosts have let
// it in so far: a slower one may be the heir, so its login goes on.
func (f *Follower) Knock(lingering context.Context, name string) (admitted int) {
	file := f.settings.Get()
	// A host that is down must not delay a failover, and the heir is a standby.
	ctx, stopWaiting := context.WithTimeout(lingering, knockTimeout)
	defer stopWaiting()
	var count atomic.Int64
	var knocks sync.WaitGroup
	for _, host := range file.Hosts {
		knocks.Go(func() {
			conn, err := pgclient.Dial(lingering, file.Conninfo(), host, map[string]string{"application_name": name})
			if err != nil {
				return
			}
			count.Add(1)
			if conn.InRecovery() {
				time.AfterFunc(probeGrace, stopWaiting)
			}
			context.AfterFunc(lingering, conn.Close)
		})
	}
	go func() {
		knocks.Wait()
		stopWaiting()
	}()
	<-ctx.Done()
	return int(count.Load())
}
