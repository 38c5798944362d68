package archive

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

const segment = 1 << 20

var smallLayout = wal.Layout{SystemID: 7, SegmentSize: segment, PageSize: 8192}

func TestWhatIsDue(t *testing.T) {
	at := func(segments float64) lsn { return lsn(segments * segment) }
	for name, c := range map[string]struct {
		timeline uint32
		next     float64
		forks    []float64
		mark     float64
		want     string
	}{
		"a new archive starts at the oldest WAL": {0, 0, nil, 4.5, "1/2 1/3"},
		"a promotion":                            {1, 3, []float64{4.5}, 6, "2.history 1/3 1/4.partial 2/4 2/5"},
		"the last part does not wait":            {1, 4, []float64{4.5}, 4.5, "2.history 1/4.partial"},
		"the last part is not here yet":          {0, 0, []float64{2.5}, 2.25, "2.history"},
		"a fork below what is archived":          {1, 7, []float64{4.5}, 6, "2.history 1/4.partial 2/4 2/5"},
		"a fork on a segment's edge":             {1, 3, []float64{4}, 5, "2.history 1/3 2/4"},
		"two forks in one segment": {
			1, 4, []float64{4.25, 4.5}, 5, "2.history 3.history 1/4.partial 2/4.partial 3/4",
		},
		"a fork below an earlier one": {
			1, 3, []float64{5.5, 4.5}, 5, "2.history 3.history 1/3 1/4.partial 3/4",
		},
		"a fork before the log began": {0, 0, []float64{1.5}, 3, "2.history 2/2"},
		"a log on another branch":     {9, 7, nil, 3, "1/2"},
	} {
		v := view{
			layout: smallLayout, history: wal.History{Timeline: 1},
			oldest: at(2), sealed: smallLayout.SegmentStart(at(c.mark)), mark: at(c.mark),
		}
		for _, fork := range c.forks {
			v.history = wal.History{
				Timeline: v.history.Timeline + 1,
				Forks:    append(v.history.Forks, wal.Fork{Timeline: v.history.Timeline, At: at(fork)}),
			}
		}
		p := progress{SystemID: 7, Timeline: c.timeline, Next: at(c.next)}.follow(v, time.Time{})
		var got []string
		for jobs := p.due(v, 3); len(jobs) > 0; jobs = p.due(v, 3) {
			for _, j := range jobs {
				got = append(got, strings.TrimLeft(strings.Replace(j.name, "000000000000000", "/", 1), "0"))
				p = p.done(v, j)
			}
		}
		if strings.Join(got, " ") != c.want || len(p.Gaps) > 0 {
			t.Errorf("%s: got %q and gaps %v, want %q", name, got, p.Gaps, c.want)
		}
	}
}

// Forks and retention strike while files are on their way, and some of those fail.
func TestEverySegmentIsArchivedOrReported(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		capped := seed%2 == 0
		v := view{
			layout: smallLayout, history: wal.History{Timeline: 1},
			oldest: segment, sealed: segment, mark: segment,
		}
		p := progress{}.follow(v, time.Time{})
		archived := map[string]bool{}
		for step := 0; step < 40 || len(p.due(v, 1)) > 0; step++ {
			jobs := p.due(v, 1+random.IntN(4))
			if step < 40 {
				jobs = jobs[:random.IntN(len(jobs)+1)]
				v.mark += lsn(random.IntN(2 * segment))
				if random.IntN(6) == 0 {
					v.mark = v.oldest + lsn(random.Int64N(int64(v.mark-v.oldest)+1))
					v.history = wal.History{
						Timeline: v.history.Timeline + 1,
						Forks:    append(v.history.Forks, wal.Fork{Timeline: v.history.Timeline, At: v.mark}),
					}
				}
				v.sealed = smallLayout.SegmentStart(v.mark)
				v.oldest = max(v.oldest, min(v.sealed-min(v.sealed, 3*segment), p.needed(smallLayout, v.history)))
				if capped {
					v.oldest = max(v.oldest, v.sealed-min(v.sealed, 6*segment))
				}
			}
			p = p.follow(v, time.Time{})
			for _, j := range jobs {
				archived[j.name] = true
				p = p.done(v, j)
			}
		}
		var missing []string
		for at := lsn(segment); at < v.sealed; at += segment {
			reported := false
			for _, gap := range p.Gaps {
				reported = reported || (lsn(gap.From) <= at && at < lsn(gap.To))
			}
			if name := v.history.SegmentFile(smallLayout, at); !archived[name] && !reported {
				missing = append(missing, name)
			}
		}
		for _, part := range (progress{Next: v.oldest}).lastParts(v) {
			if !archived[part.name] && !archived[strings.TrimSuffix(part.name, wal.PartialSuffix)] {
				missing = append(missing, part.name)
			}
		}
		lacksHistory := func(f wal.Fork) bool { return !archived[wal.HistoryName(f.Timeline+1)] }
		if len(missing) > 0 || (!capped && len(p.Gaps) > 0) || slices.ContainsFunc(v.history.Forks, lacksHistory) {
			t.Fatalf("seed %d: missing %q; gaps %v; history %v", seed, missing, p.Gaps, v.history)
		}
	}
}

func TestProgressOnABranchSaysNothingOfItsNamesake(t *testing.T) {
	history := wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 3 * segment}}}
	v := view{layout: smallLayout, history: history, oldest: segment, sealed: 6 * segment, mark: 6 * segment}
	v.rewinds = 1
	p := progress{SystemID: 7, Timeline: 2, History: 2, Next: 5 * segment}.follow(v, time.Time{})
	if p.Next != v.oldest || p.History != 0 {
		t.Errorf("after a rewind, progress is %+v", p)
	}
}
