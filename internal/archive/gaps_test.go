package archive

import (
	"fmt"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestSearchFindsTheEndOfAnArchive(t *testing.T) {
	const before = 1 << 20
	for _, c := range []struct{ first, end, want lsn }{
		{1, before, before},
		{1, before + 5, before},
		{before - 8, before - 7, before - 7},
		{before - 1300, before - 1000, before - 1000},
		{1, 2, 2},
		{0, 0, 0},
	} {
		tries := 0
		end, err := searchEnd(smallLayout, before*segment, func(at lsn) (bool, error) {
			tries++
			return c.first*segment <= at && at < c.end*segment, nil
		})
		if end != c.want*segment || err != nil || tries > 85 {
			t.Errorf("%+v: found %d in %d tries, %v", c, end/segment, tries, err)
		}
	}
}

func TestWhereArchivingStarts(t *testing.T) {
	// The log has the segments from 10 to 20. A step sets archive.start_lsn, or ends the search.
	type step struct{ start, end lsn }
	search := func(start, end lsn) step { return step{start, end + 1} }
	for name, c := range map[string]struct {
		steps []step
		want  string
	}{
		"a first install":               {[]step{search(0, 0)}, "unknown, next 10"},
		"the archive reaches the log":   {[]step{search(0, 10)}, "checked, next 10"},
		"the archive ends before":       {[]step{search(0, 7)}, "checked, next 10, gap 7-10"},
		"a start within the log":        {[]step{search(15, 7)}, "checked, next 15"},
		"a start before the log":        {[]step{search(5, 0)}, "checked, next 10, gap 5-10"},
		"a start that has been passed":  {[]step{search(5, 10)}, "checked, next 10"},
		"a start that is lowered":       {[]step{search(15, 0), {start: 12}}, "checked, next 15, gap 12-15"},
		"a start lowered below a gap":   {[]step{search(0, 7), {start: 5}}, "checked, next 10, gap 7-10, gap 5-7"},
		"a start raised into a gap":     {[]step{search(2, 0), {start: 8}}, "checked, next 10, gap 8-10"},
		"a start that is taken out":     {[]step{search(15, 0), {}}, "checked, next 15"},
		"a mistyped start is corrected": {[]step{search(0, 10), {start: 900}, {}}, "checked, next 10"},
	} {
		v := view{layout: smallLayout, history: firstTimeline, oldest: 10 * segment, sealed: 20 * segment}
		var p progress
		for _, step := range c.steps {
			v.start = step.start * segment
			p = p.follow(v, time.Time{})
			if step.end != 0 {
				p = p.joinAt((step.end-1)*segment, status.ContinuityUnknown, time.Time{})
			}
		}
		got := fmt.Sprintf("%s, next %d", p.Continuity, p.Next/segment)
		for _, gap := range p.Gaps {
			got += fmt.Sprintf(", gap %d-%d", gap.From/segment, gap.To/segment)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnotherClustersWALFillsNoGap(t *testing.T) {
	v := view{layout: smallLayout, history: firstTimeline, oldest: 10 * segment, sealed: 20 * segment}
	p := progress{}.follow(v, time.Time{}).joinAt(7*segment, "", time.Time{})
	v.layout.SystemID++
	p = p.follow(v, time.Time{})
	left := p.Gaps.without(wal.Range{To: v.oldest})
	if len(left) != 1 || left[0].State != status.GapFinal || p.Continuity != status.ContinuityChecking {
		t.Errorf("progress is %+v, and these gaps would be left: %+v", p, left)
	}
}
