package groupsim

import (
	"context"
	"fmt"
	"strings"

	"github.com/walproxy/walproxy/internal/wal"
)

// layout has segments of four records, so that comparisons cross their ends.
var layout = wal.Layout{SystemID: systemID, SegmentSize: 4, PageSize: 1}

// background is for calls that take a context, though nothing here waits.
var background = context.Background()

// walCopy is the WAL of one machine. Each record is a commit, and is one byte
// that no other record of the history has. So a position is also a count of records.
type walCopy struct {
	history wal.History
	records string
}

func (w *world) newRecord() string {
	w.lastRecord++
	if w.lastRecord == 0 {
		w.fail("the history has run out of records")
	}
	return string([]byte{w.lastRecord})
}

func (c walCopy) end() wal.LSN { return wal.LSN(len(c.records)) }

// upTo is the copy up to a position, on the timeline of its last record there.
func (c walCopy) upTo(end wal.LSN) walCopy {
	return walCopy{history: c.ancestor(c.history.TimelineAt(end - 1)), records: c.records[:end]}
}

// ancestor is the history of one of the copy's timelines.
func (c walCopy) ancestor(timeline uint32) wal.History {
	for i, fork := range c.history.Forks {
		if fork.Timeline == timeline {
			return wal.History{Timeline: timeline, Forks: c.history.Forks[:i]}
		}
	}
	return c.history
}

// leadsTo reports that a standby with this copy could go on to replay another.
func (c walCopy) leadsTo(later walCopy) bool {
	fork, hasLeft := later.history.Shared(c.history.Timeline)
	return later.history.Continues(c.history) && strings.HasPrefix(later.records, c.records) &&
		(!hasLeft || c.end() <= fork)
}

// digest is the records themselves, or "" for a range that the copy lacks.
func (c *walCopy) digest(_ context.Context, r wal.Range) (string, error) {
	if r.To > c.end() {
		return "", nil
	}
	return c.records[r.From:r.To], nil
}

// sharedLength is how many records two copies have in common.
func sharedLength(a, b string) wal.LSN {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return wal.LSN(n)
}

func (c walCopy) String() string {
	var timelines strings.Builder
	for _, fork := range c.history.Forks {
		fmt.Fprintf(&timelines, "%d@%d>", fork.Timeline, uint64(fork.At))
	}
	return fmt.Sprintf("timeline %s%d %v", &timelines, c.history.Timeline, []byte(c.records))
}
