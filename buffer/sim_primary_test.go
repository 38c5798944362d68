package buffer

import (
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

// life is a primary from one start to its next crash.
type life struct {
	*walgen.Stream
	history wal.History
	flushed lsn
	// recycled is where the host's WAL begins. Its lives share it.
	recycled *lsn
	// lost is what the last life wrote in vain. This one writes records of the
	// same lengths, so that the prev-links of both fit together.
	lost []walgen.Record
	// began is where this life's own WAL starts.
	began lsn
	// remnantEnd is set if what was lost lies in the files still, beyond a hole at its first record.
	remnantEnd lsn
}

// showsRemnant reports that the hole is filled, so that the rest of what was lost follows on.
func (l *life) showsRemnant() bool {
	return l.remnantEnd != 0 && len(l.lost) > 0 && l.lost[0].Start == l.End() && l.End() > l.began
}

// copyOfPrimary returns a life that has the primary's WAL so far, and that the primary knows nothing of.
func (w *world) copyOfPrimary() *life {
	p := w.primary
	twin := &life{Stream: p.Promote(p.Timeline, p.End()), history: p.history, recycled: new(lsn)}
	w.lives = slices.Insert(w.lives, 0, twin) // so that it is the last to be taken for a tail's author
	return twin
}

func (w *world) startPrimary(dialect walgen.Dialect) {
	start := pick[lsn](w, 0x1000, 1<<32-0x800)
	stream := walgen.New(tinyLayout, 1, start)
	stream.Dialect = dialect
	w.become(&life{Stream: stream, history: wal.History{Timeline: 1}, flushed: start, recycled: new(lsn)})
	for range w.random.IntN(8) { // a proxy may meet a cluster that has a past
		w.primaryWrites()
		w.primaryFlushes()
		if w.oneIn(16) {
			w.promoteLaggard()
		}
	}
}

func (w *world) become(primary *life) {
	w.lives = append(w.lives, primary)
	w.primary = primary
	w.truth[primary.Timeline] = primary
}

func (w *world) primaryWrites() {
	p := w.primary
	for range 1 + w.random.IntN(3) {
		kind := pick(w, walgen.Commit, walgen.Commit, walgen.Data, walgen.Abort)
		size := walgen.HeaderSize + w.random.IntN(60)
		fill := byte(w.random.Uint32())
		switch {
		case len(p.lost) > 0:
			kind = p.lost[0].Kind
			size = p.lost[0].Size
			if w.oneIn(4) {
				fill = p.lost[0].Fill
			}
			p.lost = p.lost[1:]
		case w.oneIn(24):
			kind = walgen.Switch
			size = walgen.HeaderSize
		case w.oneIn(12):
			size += w.random.IntN(pick(w, 300, 300, 1500))
		}
		p.Append(kind, size, fill)
	}
}

// someCut is up to so many cuts on from a position, and no further than limit.
func (w *world) someCut(s *walgen.Stream, from, limit lsn, cuts int) lsn {
	for range 1 + w.random.IntN(cuts) {
		if from < limit {
			from = min(s.NextCut(from), limit)
		}
	}
	return from
}

func (w *world) primaryFlushes() {
	p := w.primary
	p.flushed = w.someCut(p.Stream, p.flushed, p.End(), pick(w, 2, 6, 20))
	for _, n := range w.nodes {
		n.returnCommits()
	}
}

func (w *world) primaryCrashes() {
	old := w.primary
	cut := old.flushed
	if w.oneIn(3) {
		cut = w.someCut(old.Stream, cut, old.End(), 2)
	}
	next := &life{Stream: old.Crash(cut), history: old.history, flushed: cut, began: cut, recycled: old.recycled}
	if !w.oneIn(4) {
		next.lost = old.Records[len(old.Whole(cut)):]
		next.remnantEnd = pick(w, 0, old.End())
	}
	w.counts["primary crashes"]++
	w.become(next)
	if w.oneIn(2) {
		w.primaryWrites()
		w.primaryFlushes()
	}
}

// promoteLaggard promotes a standby with no handover. It may even fork below an earlier fork.
func (w *world) promoteLaggard() {
	old := w.primary
	behind := min(old.flushed-old.Start, lsn(w.random.IntN(pick(w, 1, 200, 200, 1500))))
	w.promote(old, old.flushed-behind)
}

// promote starts a timeline after the last whole record that a standby has.
func (w *world) promote(old *life, has lsn) {
	last := old.Last(has)
	timeline := old.Timeline + 1
	old.flushed = max(old.flushed, last.Next)
	next := &life{Stream: old.Promote(timeline, last.Next), flushed: last.Next, recycled: new(lsn)}
	// No log can know filler for what it is if it begins after the switch does.
	inOneSegment := tinyLayout.SegmentStart(last.Start) == tinyLayout.SegmentStart(last.End)
	if last.End < last.Next && inOneSegment || w.allBeganBy(last.Start) {
		next.Litter(w.between(last.End, last.Next), last.Next)
	}
	fork := wal.Fork{Timeline: old.Timeline, At: last.Next}
	next.history = wal.History{Timeline: timeline, Forks: append(slices.Clone(old.history.Forks), fork)}
	w.historyFiles[timeline] = fmt.Appendf(slices.Clone(w.historyFiles[old.Timeline]),
		"%d\t%s\tno recovery target specified\n", old.Timeline, last.Next)
	w.become(next)
}

func (w *world) allBeganBy(at lsn) bool {
	isLate := func(n *node) bool { return n.timeline == 0 || n.began > at }
	return len(w.nodes) > 0 && !slices.ContainsFunc(w.nodes, isLate)
}

// historiesAfter returns the history files that a log on one timeline needs for a later one.
func (w *world) historiesAfter(from, to uint32) map[uint32][]byte {
	files := map[uint32][]byte{}
	for timeline := from + 1; timeline <= to; timeline++ {
		files[timeline] = w.historyFiles[timeline]
	}
	return files
}

// lifeWith returns the last life that wrote a timeline's confirmed WAL up to a position, and then tail.
func (w *world) lifeWith(timeline uint32, at lsn, tail []byte) *life {
	truth := w.truth[timeline]
	for _, l := range slices.Backward(w.lives) {
		if l.Timeline == timeline && l.Matches(tail, at) &&
			(l == truth || l.Matches(truth.Range(truth.Start, at), truth.Start)) {
			return l
		}
	}
	return nil
}

// commitsIn counts the commits that lie wholly between two positions.
func commitsIn(s *walgen.Stream, from, to lsn) (commits int) {
	for _, record := range slices.Backward(s.Whole(to)) {
		if record.Start < from {
			break
		}
		if record.Kind == walgen.Commit {
			commits++
		}
	}
	return commits
}
