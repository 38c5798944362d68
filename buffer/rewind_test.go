package buffer

import (
	"errors"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/simdisk"
)

// losePowerAt runs work, and cuts the power at one of its I/O calls. It reports whether the work got that far.
func (f *fixture) losePowerAt(call int, work func()) (wasCut bool) {
	f.disk.Before = func(simdisk.Op, string) error {
		call--
		if call < 0 {
			panic(crashed{})
		}
		return nil
	}
	defer func() {
		cause := recover()
		wasCut = cause == crashed{}
		if cause != nil && !wasCut {
			panic(cause)
		}
		f.losePower()
	}()
	work()
	return false
}

// The rival has the same number and switch point, so its files take the names of those that are dropped.
func TestARewindToANamesakeSurvivesPowerLossAtEveryStep(t *testing.T) {
	for _, branchSize := range []lsn{100, 2500} {
		for call, wasCut := 0, true; wasCut; call++ {
			f := newFixture(t, uint64(call))
			f.create(f.primary.Start)
			fork := f.store(1500)
			rival := f.primary.Promote(2, fork)
			f.fork(fork)
			f.store(branchSize)
			f.must(f.maintain())
			old := f.primary
			history := f.History()
			f.primary = rival
			cross := func() {
				if f.History().Timeline == 2 && f.State().Standing.Followed == 0 {
					f.must(f.Rewind(1))
				}
				if f.History().Timeline == 1 {
					f.must(f.ForkUnder(2, map[uint32][]byte{2: f.history}, 20))
				}
			}

			wasCut = f.losePowerAt(call, cross)
			cross()
			f.follow()
			f.write(3000, 2)
			f.send()
			f.must(f.flushAndMark())
			f.must(f.maintain())
			f.losePower()
			f.expectPrimarysWAL()
			f.expectSetAside(old, history, fork)
			if len(f.Losses()) != 1 {
				t.Fatalf("cut at call %d: the losses are %+v", call, f.Losses())
			}
		}
	}
}

func TestTwoBranchesLeftAtOnePositionAreBothKept(t *testing.T) {
	f := startFixture(t)
	fork := f.store(100)
	parent := f.primary
	f.promote(fork)
	for fill := range byte(2) {
		f.primary = parent.Promote(2, fork)
		f.must(f.tryFork())
		f.follow()
		f.write(100, fill)
		f.send()
		f.must(f.Rewind(1))
	}
	losses := f.Losses()
	if len(losses) != 2 || losses[0].Directory() == losses[1].Directory() {
		t.Fatalf("the losses are %+v", losses)
	}
	for _, loss := range losses {
		if files, err := f.disk.List(loss.Directory()); len(files) == 0 {
			t.Errorf("%s is empty: %v", loss.Directory(), err)
		}
	}
}

func TestARewindEndsEveryReader(t *testing.T) {
	f := startFixture(t)
	fork := f.store(100)
	f.fork(fork)
	f.store(100)
	reader := f.NewReader(ReaderOptions{Timeline: 2, Start: fork})
	defer reader.Close()
	f.must(f.Rewind(1))
	f.must(f.tryFork())
	if _, err := reader.Next(512); !errors.Is(err, ErrRewound) {
		t.Fatalf("a reader of the old branch got %v", err)
	}
}

func TestARewindIsRefused(t *testing.T) {
	f := startFixture(t)
	f.fork(f.store(100))
	before := f.History()
	if f.Rewind(2) == nil || f.Rewind(7) == nil {
		t.Error("the log went back to a timeline that is no ancestor")
	}
	f.must(f.Fence(2))
	if f.Rewind(1) == nil || !slices.Equal(f.History().Forks, before.Forks) {
		t.Error("a fenced log went back")
	}
}
