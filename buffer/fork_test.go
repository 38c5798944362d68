package buffer

import (
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/simdisk"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

// expectSetAside expects the last loss to hold and to count all that a primary wrote beyond a fork.
func (f *fixture) expectSetAside(old *walgen.Stream, history wal.History, fork lsn) {
	f.Helper()
	losses := f.Losses()
	want := Loss{Timeline: old.Timeline, From: fork, To: old.End(), Commits: uint64(commitsIn(old, fork, old.End()))}
	if len(losses) == 0 || losses[len(losses)-1] != want {
		f.Fatalf("the losses are %+v, and should end with %+v", losses, want)
	}
	for at := fork; at < old.End(); at = tinyLayout.NextSegment(at) {
		content, err := disk.ReadFile(f.disk, want.Directory()+"/"+history.SegmentFile(tinyLayout, at))
		f.must(err)
		content = content[tinyLayout.Offset(at):]
		if !old.Matches(content[:min(lsn(len(content)), old.End()-at)], at) {
			f.Fatalf("the WAL set aside at %s is not what was dropped", at)
		}
	}
}

func TestAForkBelowAnEarlierOneSetsAsideBothTimelines(t *testing.T) {
	f := startFixture(t)
	fork := f.store(100)
	f.fork(f.store(2500))
	f.store(100)
	old := f.primary
	history := f.History()
	f.fork(fork)
	f.expectSetAside(old, history, fork)
	f.expectPrimarysWAL()
}

func TestARecordedLossSurvivesPowerLoss(t *testing.T) {
	f := startFixture(t)
	f.store(100)
	f.primary.Append(walgen.Switch, walgen.HeaderSize, 0) // recovery stops here, unless the mark has passed it
	fork := f.write(100, 1)
	f.write(100, 1)
	f.send()
	_, err := f.RecordLoss(fork)
	f.must(err)
	f.losePower()
	old := f.primary
	history := f.History()
	f.promote(fork)
	f.send()
	f.must(f.tryFork())
	f.expectSetAside(old, history, fork)
}

// asTheForkCommits runs work in the flush of the first mark after the history file's.
func (f *fixture) asTheForkCommits(work func()) {
	f.during(simdisk.SyncDir, format.WALDir, func() { f.during(simdisk.Sync, format.MarkName, work) })
}

func TestALogStartsOnADiskTooFullToSetWALAside(t *testing.T) {
	f := startFixture(t)
	fork := f.store(100)
	f.store(100)
	old := f.primary
	history := f.History()
	f.asTheForkCommits(f.fill)
	f.fork(fork)
	f.disk.Crash()
	f.adopt(Open(f.options))
	if _, err := f.disk.List(format.AsideDir); err == nil {
		t.Fatal("the disk was not full")
	}
	f.losePower()
	f.expectSetAside(old, history, fork)
}

func TestRetentionDuringAForkIsNotDamage(t *testing.T) {
	f := startFixture(t)
	fork := f.store(100)
	f.store(2500)
	f.must(f.maintain())
	f.promote(fork)
	f.during(simdisk.Open, format.WALDir, func() { f.Forget(f.sent) })
	f.must(f.tryFork())
	f.follow()
	f.store(100)
	f.expectPrimarysWAL()
}

func TestPruningWaitsForALossToBeCounted(t *testing.T) {
	f := startFixture(t)
	fork := f.store(100)
	end := f.store(2500)
	f.during(simdisk.Open, format.WALDir, f.dropOldWAL)
	if loss, err := f.RecordLoss(fork); err != nil || int(loss.Commits) != commitsIn(f.primary, fork, end) {
		t.Fatalf("got %+v, %v", loss, err)
	}
}

func TestAFullDiskDoesNotHideAFailedFlush(t *testing.T) {
	f := startFixture(t)
	fork := f.store(100)
	f.store(100)
	f.promote(fork)
	f.asTheForkCommits(func() {
		f.disk.Before = func(op simdisk.Op, _ string) error {
			return map[simdisk.Op]error{simdisk.Create: syscall.ENOSPC, simdisk.SyncDir: syscall.EIO}[op]
		}
	})
	f.must(f.tryFork())
	f.disk.Before = nil
	if _, err := f.Follow(); !disk.IsFailedSync(err) {
		t.Fatalf("after a failed flush, following gave %v", err)
	}
}

func TestANewTimelineIsAcknowledgedOnlyOnceTheMarkIsOnIt(t *testing.T) {
	f := startFixture(t)
	fork := f.store(100)
	f.fork(fork)
	for range 2 {
		f.write(100, 2)
		f.send()
		f.must(f.flushLane(writerLane))
		if got := f.acknowledgeable(); got != fork {
			t.Fatalf("with the mark at the fork, %s, it acknowledges %s", fork, got)
		}
		f.losePower()
	}
	if end := f.store(100); f.acknowledgeable() != end {
		t.Fatalf("with the mark at %s, it acknowledges %s", end, f.acknowledgeable())
	}
}
