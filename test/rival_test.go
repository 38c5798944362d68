package test

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// Two standbys are promoted at one position, so only their WAL tells them apart. No ballot helps.
func TestRivalOfTheSameHistoryGetsNoAcknowledgement(t *testing.T) {
	bed := parallelBed(t)
	old := quickPrimary(bed, "old")
	waitsForProxy := testbed.Set("synchronous_standby_names", "proxy")
	rival := bed.Standby("rival", old, waitsForProxy)
	primary := bed.Standby("primary", old, keepWAL, waitsForProxy)
	toPrimary := bed.Link(primary, 0)
	proxy := bed.Proxy("proxy", old, followsAnyOf(old, rival, toPrimary))
	rival.CatchUp(old)
	primary.CatchUp(old)
	old.Stop()
	primary.Promote()
	requireFollowing(bed, primary, proxy)
	rival.Promote()
	primary.SQL(insertRow("on the primary"))
	commit := startWaitingCommit(bed, rival, "on the rival")

	for _, server := range []*testbed.Postgres{primary, rival} {
		server.SQL("checkpoint")
		pauseBackgroundWriter(bed, server)
		server.SQL("select pg_switch_wal()")
	}
	end := primary.Flushed()
	if end%mb != 0 || rival.Flushed() != end {
		t.Fatalf("both were meant to rest at one segment's end, and are at %s and %s", end, rival.Flushed())
	}
	proxy.WaitFor("the segment's end", func(s testbed.Status) bool { return s.Mark.LSN == end })
	toPrimary.Cut()
	requireRefusedAfterRestart := func(reason string) {
		t.Helper()
		proxy.Kill()
		proxy.Start()
		waitForUpstreamError(bed, proxy, reason)
		requireStillWaiting(bed, rival, commit)
	}
	requireRefusedAfterRestart("its WAL differs")

	rival.WriteWAL(2)
	requireRefusedAfterRestart("its WAL differs")

	rival.SQL("checkpoint") // which removes the segment that gave it away
	requireRefusedAfterRestart("no longer has the WAL")

	toPrimary.Restore()
	primary.SQL(testbed.Insert)
	requireFollowing(bed, primary, proxy)
	requireStillWaiting(bed, rival, commit)

	// Having failed, the rival stays out of the way of a primary that restarts.
	primary.Kill()
	primary.Start()
	primary.SQL(testbed.Insert)
	requireSameSegments(bed, primary, proxy.WALDir())
	requireStillWaiting(bed, rival, commit)
}
