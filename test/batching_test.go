package test

import (
	"fmt"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestOnlyAProxyThatIsNotNamedFlushesInBatches(t *testing.T) {
	bed := parallelBed(t)
	// Commits that never wait keep the same pace either way. With no timeout, a shutdown that waited would never end.
	primary := bed.Primary("primary", keepWAL,
		testbed.Set("synchronous_commit", "local"), testbed.Set("wal_sender_timeout", 0))
	disk := bed.Disk("disk", 0)
	proxy := bed.Proxy("proxy", primary, testbed.On(disk))
	receiver := bed.ReceiveWAL("receiver", proxy)
	const commits = 40 // so few that some try escapes the other tests' load
	awaitFlushes := func(least, most int64) {
		t.Helper()
		bed.Eventually(fmt.Sprintf("%d to %d flushes for %d commits", least, most, commits), func() error {
			before := disk.Flushes()
			primary.SQL(fmt.Sprintf(`do $$ begin for i in 1..%d loop
				%s; commit; perform pg_sleep(0.001); end loop; end $$`, commits, testbed.Insert))
			if flushes := disk.Flushes() - before; flushes < least || flushes > most {
				return fmt.Errorf("there were %d", flushes)
			}
			return nil
		})
	}
	awaitFlushes(1, commits/2)
	primary.MakeSynchronous("proxy")
	awaitFlushes(commits*3/4, 2*commits)
	primary.Set("synchronous_standby_names", "other")
	awaitFlushes(1, commits/2)
	requireSameSegments(bed, primary, proxy.WALDir(), receiver.Dir)

	primary.StartLoad("load", 2, 1000)
	awaitFlushes(1, commits/2)
	primary.Stop()
	stopped := proxy.WaitFor("the upstream to be gone", func(s testbed.Status) bool { return !isStreaming(s) })
	primary.Start()
	shutdownCheckpoint := primary.LSN("select checkpoint_lsn from pg_control_checkpoint()")
	if stopped.Durable.LSN <= shutdownCheckpoint {
		t.Errorf("the proxy lacks the shutdown checkpoint at %s: %+v", shutdownCheckpoint, stopped)
	}
}
