package buffer

import (
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/testing/simdisk"
	"github.com/walproxy/walproxy/internal/testing/walgen"
)

func (f *fixture) expectReleaseUpTo(want lsn) {
	f.Helper()
	f.disk.Before = nil
	end, err := f.Release()
	f.must(err)
	f.losePower()
	if end != want || f.State().Received != want {
		f.Fatalf("released up to %s and recovered up to %s, not %s", end, f.State().Received, want)
	}
}

func TestReleaseLeavesOutWhatAFailedFeedBegan(t *testing.T) {
	f := startFixture(t)
	f.store(100)
	f.must(f.Fence(1))
	f.follow()
	f.fill()
	f.write(1500, 1)
	if f.trySend() == nil {
		t.Fatal("a full disk took another segment")
	}
	f.expectReleaseUpTo(f.primary.Last(f.State().Received).End)
}

func TestReleaseLeavesOutTheStumpOfARecoveredRecord(t *testing.T) {
	f := startFixture(t)
	confirmed := f.store(100)
	f.write(50, 1)
	f.hint()
	f.must(f.flushLane(0))
	f.losePower()
	f.primary = f.primary.Crash(confirmed)
	f.write(50, 2)
	f.disk.Before = func(op simdisk.Op, name string) error {
		if op == simdisk.Write && strings.HasPrefix(name, format.WALDir) {
			return syscall.ENOSPC
		}
		return nil
	}
	if f.trySend() == nil {
		t.Fatal("a full disk took a write")
	}
	f.disk.Before = nil
	f.must(f.Fence(1))
	f.expectReleaseUpTo(confirmed)
}

// Recovery would not keep it once the fence had lifted, so a fork must not count it as a loss.
func TestWALKeptOnlyForAReleaseIsNotVouchedFor(t *testing.T) {
	f := startFixture(t)
	f.store(880)
	last := f.primary.Append(walgen.Switch, walgen.HeaderSize, 0)
	end := f.write(1, 1)
	f.hint()
	f.must(f.Fence(1))
	f.expectReleaseUpTo(end)
	if f.State().Vouched != last.End {
		t.Fatalf("vouches for %s, not %s", f.State().Vouched, last.End)
	}
}

func TestPruningWaitsForAFence(t *testing.T) {
	f := startFixture(t)
	f.write(50, 1)
	f.hint() // the first early bytes store the mark, which must stay behind here
	f.write(2500, 1)
	f.send()
	f.must(f.flushLane(0))
	f.write(50, 1)
	f.hint()
	f.during(simdisk.Open, format.WALDir, f.dropOldWAL)
	f.must(f.Fence(1))
	f.expectPrimarysWAL()
}
