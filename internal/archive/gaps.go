package archive

import (
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	maxGaps = 16
	// fillFor is how long a gap is tried again. Each try puts an error in the upstream's log.
	fillFor = 24 * time.Hour
)

// gaps are the latest runs of segments that the archive lacks. Its methods return a changed copy.
type gaps []status.ArchiveGap

func newGap(from, to lsn, state string, now time.Time) status.ArchiveGap {
	return status.ArchiveGap{From: status.LSN(from), To: status.LSN(to), Time: now, State: state}
}

// with adds a gap. One that continues the last is merged with it.
func (g gaps) with(gap status.ArchiveGap) gaps {
	if last := len(g) - 1; last >= 0 && g[last].To == gap.From && g[last].State != status.GapFinal {
		gap.From = g[last].From
		g = g[:last]
	}
	dropped := max(0, len(g)+1-maxGaps)
	return append(slices.Clone(g[dropped:]), gap)
}

// without takes out a range of this log's WAL. A final gap may be of another log, and stays.
func (g gaps) without(r wal.Range) (rest gaps) {
	from := status.LSN(r.From)
	to := status.LSN(r.To)
	for _, gap := range g {
		if gap.State == status.GapFinal {
			rest = append(rest, gap)
			continue
		}
		below, above := gap, gap
		below.To = min(gap.To, from)
		above.From = max(gap.From, to)
		for _, part := range []status.ArchiveGap{below, above} {
			if part.From < part.To {
				rest = append(rest, part)
			}
		}
	}
	return rest
}

// inState changes the state of the gaps that match.
func (g gaps) inState(state string, matches func(status.ArchiveGap) bool) gaps {
	g = slices.Clone(g)
	for i := range g {
		if matches(g[i]) {
			g[i].State = state
		}
	}
	return g
}

// startAt applies a new archive.start_lsn. It may pass over WAL that is due, or ask for WAL from before Began.
func (p progress) startAt(start lsn, now time.Time) progress {
	p.Start = start
	p.Gaps = p.Gaps.without(wal.Range{To: start})
	switch {
	case start == 0:
	case start > p.Next:
		p.Next = start
		p.Began = start
	case start >= p.Began:
		p.Began = start
	case p.Continuity != status.ContinuityChecking: // the check will heed it
		p = p.owe(start, now)
	}
	return p
}

// joinAt takes the result of the search for the archive's end before Began. That is zero if none was
// found, and then the continuity is as given, unless archive.start_lsn says where the archive ends.
func (p progress) joinAt(end lsn, otherwise string, now time.Time) progress {
	from := max(end, p.Start)
	if from == 0 {
		p.Continuity = otherwise
		return p
	}
	return p.owe(from, now)
}

// owe makes the archiver answer for the WAL from a position on.
func (p progress) owe(from lsn, now time.Time) progress {
	p.Continuity = status.ContinuityChecked
	if from < p.Began {
		p.Gaps = p.Gaps.without(wal.Range{From: from, To: p.Began}).with(newGap(from, p.Began, status.GapFilling, now))
		p.Began = from
	}
	return p
}
