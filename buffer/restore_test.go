package buffer

import (
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/simdisk"
	"github.com/walproxy/walproxy/internal/testing/walgen"
)

func TestAForkBeforeTheOldestWALSurvivesPowerLossAtEveryStep(t *testing.T) {
	for call, wasCut := 0, true; wasCut; call++ {
		f := newFixture(t, uint64(call))
		f.create(f.primary.Start)
		fork := f.store(1500)
		f.store(3000)
		f.dropOldWAL()
		f.store(2500)
		f.must(f.maintain())
		old := f.primary
		history := f.History()
		oldest := f.State().Oldest
		f.promote(fork)
		cross := func() {
			if f.History().Timeline == 1 {
				f.must(f.tryFork())
			}
		}

		wasCut = f.losePowerAt(call, cross)
		cross()
		if state := f.State(); state.Received != tinyLayout.SegmentStart(fork) || !state.Standing.IsLearner() {
			t.Fatalf("cut at call %d: forked at %s, the log is %+v", call, fork, state)
		}
		f.follow()
		end := f.store(6000)
		f.dropOldWAL()
		f.losePower()
		f.expectPrimarysWAL()
		if state := f.State(); state.Confirmed != end || state.Standing.IsLearner() {
			t.Fatalf("cut at call %d: with WAL up to %s, the log is %+v", call, end, state)
		}

		losses := f.Losses()
		whole := commitsIn(old, oldest, old.End()) - 1 // the first may begin in WAL that is gone
		if len(losses) != 1 || losses[0].From != fork || int(losses[0].LostCommits()) < whole {
			t.Fatalf("cut at call %d: of %d commits, the losses are %+v", call, whole, losses)
		}
		for at := oldest; at < old.End(); at = tinyLayout.NextSegment(at) {
			content, err := disk.ReadFile(f.disk, losses[0].Directory()+"/"+history.SegmentFile(tinyLayout, at))
			f.must(err)
			if !old.Matches(content[:min(lsn(len(content)), old.End()-at)], at) {
				t.Fatalf("cut at call %d: the WAL set aside at %s is not what was dropped", call, at)
			}
		}
	}
}

func TestCommitsThatRetentionRemovedStillCountAsLost(t *testing.T) {
	f := startFixture(t)
	fork := f.store(100)
	f.store(100)
	for range 3 {
		f.primary.Append(walgen.Switch, walgen.HeaderSize, 0)
	}
	f.store(0)
	f.dropOldWAL()
	loss, err := f.RecordLoss(fork)
	if err != nil || loss.LostCommits() != 1 {
		t.Fatalf("got %+v, %v", loss, err)
	}
}

func TestAForkOnAFullDiskTakesTheSpareAndSurvivesPowerLossAtEveryStep(t *testing.T) {
	for call, wasCut := 0, true; wasCut; call++ {
		f := newFixture(t, uint64(call))
		f.create(f.primary.Start)
		fork := f.store(1500)
		f.must(f.maintain())
		f.promote(fork)

		wasCut = f.losePowerAt(call, func() {
			cut := f.disk.Before
			f.disk.Before = func(op simdisk.Op, name string) error {
				if op == simdisk.Grow && strings.Contains(name, ".partial") {
					return syscall.ENOSPC
				}
				return cut(op, name)
			}
			f.must(f.tryFork())
		})
		if f.History().Timeline == 1 {
			f.must(f.tryFork())
			f.follow()
		}
		f.store(2500)
		f.losePower()
		f.expectPrimarysWAL()
	}
}
