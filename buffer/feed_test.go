package buffer

import (
	"errors"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/simdisk"
	"github.com/walproxy/walproxy/internal/testing/walgen"
)

func TestAnEndedFeedAcknowledgesNothing(t *testing.T) {
	f := startFixture(t)
	end := f.store(100)
	if _, acknowledged := f.feed.Positions(); acknowledged != end {
		t.Fatalf("acknowledged %s, not %s", acknowledged, end)
	}
	f.must(f.SawTimeline(2))
	if _, acknowledged := f.feed.Positions(); acknowledged != 0 {
		t.Fatalf("acknowledged %s to a deposed primary", acknowledged)
	}
}

func TestFillerMayDifferAfterASwitchThatSpansSegments(t *testing.T) {
	f := startFixture(t)
	f.primary.Append(walgen.Data, 1024-40-3*24-8, 1)
	last := f.primary.Append(walgen.Switch, walgen.HeaderSize, 0)
	if tinyLayout.SegmentStart(last.Start) == tinyLayout.SegmentStart(last.End) {
		t.Fatalf("the switch at %s lies in one segment", last.Start)
	}
	f.must(f.feed.Flushed(f.sent, f.primary.Range(f.sent, last.Next-256)))
	f.must(f.settle())
	f.primary.Litter(last.End, last.Next)
	f.follow()
	f.store(100)
	f.expectPrimarysWAL()
}

func TestPruningUnderALaggingTapIsNotDamage(t *testing.T) {
	f := startFixture(t)
	hints := f.TakeHints()
	f.store(2500)
	f.during(simdisk.Open, walDir, f.dropOldWAL)
	if err := hints.Add(f.primary.Start, f.primary.Bytes[:100]); !errors.Is(err, ErrRemoved) {
		t.Fatalf("got %v", err)
	}
	f.expectPrimarysWAL()
}
