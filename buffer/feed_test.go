package buffer

import (
	"errors"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/buffer/internal/format"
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
	f.must(f.flushAndMark())
	f.primary.Litter(last.End, last.Next)
	f.follow()
	f.store(100)
	f.expectPrimarysWAL()
}

func TestPruningUnderALaggingTapIsNotDamage(t *testing.T) {
	f := startFixture(t)
	hints := f.TakeHints()
	f.store(2500)
	f.during(simdisk.Open, format.WALDir, f.dropOldWAL)
	if err := hints.Add(f.primary.Start, f.primary.Bytes[:100]); !errors.Is(err, ErrRemoved) {
		t.Fatalf("got %v", err)
	}
	f.expectPrimarysWAL()
}

func (f *fixture) expectAcknowledgeable(want lsn) {
	f.Helper()
	if _, got := f.feed.Positions(); got != want || f.feed.Proven() != (want != 0) {
		f.Fatalf("may acknowledge %s, not %s; proven: %t", got, want, f.feed.Proven())
	}
}

func TestAFeedIsProvenOnceItHasMatchedWhatIsConfirmed(t *testing.T) {
	f := startFixture(t)
	part := f.store(100)
	end := f.store(100)
	f.follow()
	f.feed.UpstreamEndsAt(part)
	f.must(f.feed.Flushed(f.sent, f.primary.Range(f.sent, part)))
	f.expectAcknowledgeable(0)
	f.must(f.feed.Flushed(part, f.primary.Range(part, end)))
	f.expectAcknowledgeable(end)
}

// startAtASegmentsEnd has a new feed, and no confirmed bytes for it to match.
func startAtASegmentsEnd(t *testing.T) *fixture {
	f := startFixture(t)
	f.write(100, 1)
	f.primary.Append(walgen.Switch, walgen.HeaderSize, 0)
	f.store(0)
	f.follow()
	return f
}

func TestAtASegmentsEndAFeedIsProvenByItsFirstMessage(t *testing.T) {
	for name, send := range map[string]func(f *fixture) error{
		"flushed": func(f *fixture) error { return f.feed.Flushed(f.sent, f.primary.Range(f.sent, f.write(1, 1))) },
		"early":   func(f *fixture) error { return f.feed.Early(f.sent, f.primary.Range(f.sent, f.write(1, 1))) },
		"confirm": func(f *fixture) error { return f.feed.Confirm(f.sent) },
		"retract": func(f *fixture) error { return f.feed.Retract(f.sent) },
		"nothing to send": func(f *fixture) error {
			f.feed.UpstreamEndsAt(f.sent)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := startAtASegmentsEnd(t)
			f.feed.UpstreamEndsAt(f.sent + 8)
			f.expectAcknowledgeable(0)
			f.must(send(f))
			f.expectAcknowledgeable(f.sent)
		})
	}
}

func TestAtASegmentsEndTheNextRecordMustFollowOn(t *testing.T) {
	f := startAtASegmentsEnd(t)
	f.primary = walgen.New(tinyLayout, 1, f.primary.Start)
	f.write(300, 2)
	f.primary.Append(walgen.Switch, walgen.HeaderSize, 0)
	f.feed.UpstreamEndsAt(f.write(100, 2))
	f.expectAcknowledgeable(0)
	if err := f.trySend(); err == nil || !strings.Contains(err.Error(), "another history") {
		t.Fatalf("got %v", err)
	}
	f.expectAcknowledgeable(0)
}
