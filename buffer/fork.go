package buffer

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// Fork moves the log to a timeline that leaves the current one at or below the
// confirmed position. histories has that timeline's history file, and any other
// that the log lacks. What lies beyond the fork is dropped, or set aside if it
// may have been acknowledged. If that is all the WAL kept, as after a restore to
// an earlier time, the log begins again at the start of the fork's segment.
//
// All that the new timeline needs is stored first, where the old one ignores it.
// One write of the mark then makes the change, so a crash leaves either whole.
func (l *Log) Fork(timeline uint32, histories map[uint32][]byte) error {
	return l.ForkUnder(timeline, histories, 0)
}

// ForkUnder is Fork onto the timeline of an heir, whose ballot is stored in the same write.
func (l *Log) ForkUnder(timeline uint32, histories map[uint32][]byte, heir Ballot) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.maintainMu.Lock()
	defer l.maintainMu.Unlock()
	p, err := l.eraseDirty()
	if err != nil {
		return err
	}
	current := l.History()
	next, err := wal.ParseHistory(timeline, histories[timeline])
	if err != nil {
		return err
	}
	at, isAncestor := next.Shared(current.Timeline)
	switch {
	case !isAncestor || !next.Continues(current):
		return fmt.Errorf("timeline %d does not descend from this proxy's timeline %d", timeline, current.Timeline)
	case at > p.confirmed || p.Fenced():
		return fmt.Errorf("timeline %d cannot be followed yet: it begins at %s", timeline, at)
	}
	sums, err := l.prepareSwitch(next, at, histories)
	if err != nil {
		return err
	}
	return l.commitSwitch(next, at, sums, heir)
}

// prepareSwitch stores all that the log needs to go on from a position on another timeline.
func (l *Log) prepareSwitch(next wal.History, at lsn, histories map[uint32][]byte) (format.Sums, error) {
	l.setFeed(nil)
	if err := l.settleFiles(at); err != nil {
		return format.Sums{}, err
	}
	c, err := l.currentCatalog().WithHistories(l.fs, histories)
	if err != nil {
		return format.Sums{}, l.failIfSync(err)
	}
	c.Losses = l.withPastLossesDone()
	if err := l.storeCatalog(c); err != nil {
		return format.Sums{}, err
	}
	// The timeline's last segment repeats the log's up to the switch.
	sums := format.SumsFrom(l.layout.SegmentStart(at))
	path := format.WALPath(next.SegmentFile(l.layout, at) + wal.PartialSuffix)
	if at < l.pruned { // checked only now, since Forget does not wait for a fork
		at = sums.Start
	}
	err = l.copySegment(path, sums.Start, at, func(p []byte) { sums.Add(format.BlockSize(l.layout), p) })
	return sums, l.failIfSync(l.noteDamage(err))
}

// settleFiles records what a switch at a position drops, and finishes all work on the files.
func (l *Log) settleFiles(at lsn) error {
	if _, err := l.recordLoss(at, Lost); err != nil {
		return err
	}
	if err := l.flushAndMark(); err != nil {
		return err
	}
	if err := finish(l.seal); err != nil {
		return err
	}
	return finish(l.prune)
}

// withPastLossesDone returns the losses, with those closed that have been set aside.
func (l *Log) withPastLossesDone() []format.Loss {
	losses, pending := l.splitLosses()
	for i := range losses {
		losses[i].Done = losses[i].Done || !l.hasLeftovers
	}
	if pending != nil {
		losses = append(losses, *pending)
	}
	return losses
}

// copySegment makes a segment file that has the log's bytes from its start up to end, and then zeros.
func (l *Log) copySegment(path string, start, end lsn, visit func([]byte)) error {
	fill := func(file disk.File) error {
		err := l.writerReader.each(start, end, func(p []byte, from lsn) error {
			visit(p)
			return l.writeFile(iostat.Preparation, file, p, l.layout.Offset(from))
		})
		if err != nil {
			return err
		}
		return l.writeZeros(iostat.Preparation, file, int64(end-start), l.layout.SegmentSize)
	}
	if spare, found := l.takeSpare(); found {
		return disk.ReplaceUsing(l.fs, path, spare, fill)
	}
	return disk.Replace(l.fs, path, fill)
}

// commitSwitch stores the other timeline's mark, which is the moment of the
// switch, and brings memory and the other files in line with it.
func (l *Log) commitSwitch(next wal.History, switchPoint lsn, sums format.Sums, heir Ballot) error {
	l.markMu.Lock()
	defer l.markMu.Unlock()
	at := sums.End
	m := l.stored
	isRewind := next.Timeline < m.Timeline
	if isRewind {
		m.Rewinds++
	}
	m.Timeline = next.Timeline
	m.Entered(next.Timeline, heir)
	m.LSN = at
	m.Anchor = at
	m.Opening = at < l.pruned
	if at < switchPoint { // the log has yet to get back what both timelines share
		m.CatchUp = max(m.CatchUp, switchPoint)
	}
	m.Sealed = sums.Start
	m.Sum = sums.Total()
	m.Oldest = min(m.Oldest, sums.Start) // Forget may have passed the fork meanwhile, but nothing was pruned
	if err := l.storeMark(m); err != nil {
		return l.fail(err) // the disk may now hold either mark
	}
	l.retireSegments(endOfLog)
	l.mu.Lock()
	if l.pos.received > max(at, l.pos.confirmed) {
		l.pos.retract(max(at, l.pos.confirmed))
	}
	l.cutReaders(at)
	l.pos.restart(m, next, at)
	l.history = next
	l.sums = sums
	l.prepared = l.layout.NextSegment(at)
	l.pruned = min(l.pruned, m.Oldest)
	l.mu.Unlock()
	message := "following a new timeline"
	if isRewind {
		message = "went back to an earlier timeline, to follow another branch"
	}
	l.options.Logger.Info(message,
		zap.Uint32("timeline", next.Timeline), zap.Stringer("switch_point", switchPoint))

	if err := l.ring.keepBelow(at); err != nil {
		return l.fail(err)
	}
	l.dirty = at
	l.checksummer.blocks.close()
	l.checksummer.scanner = wal.NewScanner(l.layout, next.Timeline, at)
	signal(l.wantMaintenance)
	if err := l.cleanUp(at); err != nil { // the next start tries again
		l.options.Logger.Error("cannot clear away the old timeline's files", zap.Error(l.failIfSync(err)))
	}
	return nil
}
