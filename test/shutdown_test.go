package test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// beginShutdown returns once the proxy has confirmed and flushed the primary's last record.
func beginShutdown(primary *testbed.Postgres, proxy *testbed.Proxy) (end testbed.Status) {
	primary.Signal(syscall.SIGINT)
	return proxy.WaitFor("all but the last byte to be acknowledged", func(s testbed.Status) bool {
		return s.Acknowledged.LSN == s.Confirmed.LSN-1 && s.Durable == s.Confirmed
	})
}

func TestACleanShutdownWaitsForEveryClient(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	near := bed.Proxy("near", primary, testbed.WithTap(bed.Tap("tap", primary)), testbed.Ahead())
	far := bed.Proxy("far", near)
	link := bed.Link(far, 0)
	standby := bed.Standby("standby", link)
	bed.Connect(near).Ask("CREATE_REPLICATION_SLOT archiver PHYSICAL RESERVE_WAL")
	// The first reports no flush position, and the second flushes only when it is asked.
	bed.ReceiveWAL("plain", near)
	bed.ReceiveWAL("slotted", near, testbed.Args("--slot", "archiver"))
	near.WaitFor("three clients", func(s testbed.Status) bool { return len(s.Clients) == 3 })
	near.WaitUntilAhead(primary)
	standby.CatchUp(primary)

	link.Stall()
	primary.WriteWAL(2)
	rows := primary.SQL("select count(*) from t")
	end := beginShutdown(primary, near).Confirmed
	far.WaitFor("the checkpoint", func(s testbed.Status) bool { return s.Durable == end })
	if !primary.Running() {
		t.Fatal("the primary stopped while a standby lacked its WAL")
	}

	link.Restore()
	primary.Wait()
	if got := standby.LSN("select pg_last_wal_receive_lsn()"); got != end.LSN {
		t.Errorf("the primary stopped at %s, with the standby at %s", end, got)
	}
	standby.Promote()
	if got := standby.SQL("select count(*) from t"); got != rows {
		t.Errorf("the promoted standby has %s of %s rows", got, rows)
	}
	if strings.Contains(near.Log()+far.Log(), "shutdown_timeout") {
		t.Error("the wait ended only at its timeout")
	}
}
