package ack

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

func TestAgesStayWithinTheirPrecision(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var (
		meter = newTimings()
		now   time.Duration
		truth []confirmation
	)
	meter.restart(1, now)
	for end := wal.LSN(1); len(truth) < 100_000; {
		now += time.Duration(random.Int64N(1000 << random.IntN(16)))
		if random.IntN(5000) == 0 {
			now += time.Duration(random.IntN(1000)) * time.Hour
		}
		c := confirmation{end, end + 1 + wal.LSN(random.IntN(100)), now}
		truth = append(truth, c)
		end = c.to
		meter.confirm(end, func() time.Duration { return now })

		old := truth[len(truth)-1-random.IntN(min(len(truth), 1<<random.IntN(18)))]
		want, got := now-old.at, meter.age(old.from+wal.LSN(random.Uint64N(uint64(old.to-old.from))), now)
		if got < want || got > want+want/agePrecision+ageResolution || meter.age(end, now+time.Hour) != 0 {
			t.Fatalf("after %d confirmations, WAL that is %s old reads as %s", len(truth), want, got)
		}
	}
	if cap(meter.ages) != mostAges || cap(meter.waiting) != mostWaiting {
		t.Errorf("grew to %d ages and %d waiting", cap(meter.ages), cap(meter.waiting))
	}
}

func TestTimingsAcrossReconnectionsAndForks(t *testing.T) {
	meter := newTimings()
	at := func(seconds time.Duration) func() time.Duration {
		return func() time.Duration { return seconds * time.Second }
	}
	requireAge := func(position wal.LSN, seconds time.Duration) {
		t.Helper()
		if got := meter.age(position, 10*time.Second); got != seconds*time.Second {
			t.Errorf("the age of %d is %s, want %d s", position, got, seconds)
		}
	}
	requireAge(50, 0)
	meter.restart(100, time.Second)
	meter.confirm(200, at(2))
	meter.confirm(300, at(3))
	meter.acknowledge(299, at(4))
	if len(meter.waiting) != 1 {
		t.Errorf("want only the second confirmation waiting: %v", meter.waiting)
	}

	meter.restart(300, 5*time.Second)
	meter.confirm(150, at(5)) // streamed again
	requireAge(50, 9)
	requireAge(199, 8)
	requireAge(200, 7)

	meter.restart(150, 6*time.Second)
	requireAge(150, 0)
	meter.confirm(250, at(7))
	requireAge(149, 8)
	requireAge(200, 3)
}

func TestTimingsDoNotAllocate(t *testing.T) {
	meter := newTimings()
	var end wal.LSN
	clock := func() time.Duration { return time.Duration(end) * time.Millisecond }
	meter.restart(end, 0)
	allocations := testing.AllocsPerRun(1, func() {
		for range 3 * mostAges {
			end++
			meter.confirm(end, clock)
			meter.acknowledge(end, clock)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkTimingsOfACommit(b *testing.B) {
	meter := newTimings()
	meter.restart(0, 0)
	for end := wal.LSN(1); b.Loop(); end++ {
		meter.confirm(end, uptime)
		meter.acknowledge(end, uptime)
	}
}
