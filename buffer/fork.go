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
// may have been acknowledged.
//
// All that the new timeline needs is stored first, where the old one ignores it.
// One write of the mark then makes the change, so a crash leaves either whole.
func (l *Log) Fork(timeline uint32, histories map[uint32][]byte) error {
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
	case at > p.confirmed || p.fenced():
		return fmt.Errorf("timeline %d cannot be followed yet: it begins at %s", timeline, at)
	}
	l.setFeed(nil)
	if _, err := l.recordLoss(at); err != nil {
		return err
	}
	if err := l.flushAndMark(); err != nil {
		return err
	}
	if err := l.failIfSync(l.seal()); err != nil {
		return err
	}
	if err := l.failIfSync(l.prune()); err != nil {
		return err
	}
	if at < l.pruned { // checked only now, since Forget does not wait for a fork
		return fmt.Errorf("timeline %d begins at %s, before the oldest WAL kept (%s); "+
			"only a new data_dir can follow it", timeline, at, l.pruned)
	}
	c, err := l.currentCatalog().WithHistories(l.fs, histories)
	if err != nil {
		return l.failIfSync(err)
	}
	if err := l.storeCatalog(c); err != nil {
		return err
	}
	sums, err := l.copyPrefix(next, at)
	if err != nil {
		return l.failIfSync(l.noteDamage(err))
	}
	return l.commitFork(next, sums)
}

// copyPrefix makes the new timeline's first segment, which repeats its parent's up to the fork.
func (l *Log) copyPrefix(next wal.History, at lsn) (format.Sums, error) {
	start := l.layout.SegmentStart(at)
	sums := format.SumsFrom(start)
	path := format.WALPath(next.SegmentFile(l.layout, at) + wal.PartialSuffix)
	err := disk.Replace(l.fs, path, func(file disk.File) error {
		err := l.writerReader.each(start, at, func(p []byte, from lsn) error {
			sums.Add(format.BlockSize(l.layout), p)
			return l.writeFile(iostat.Preparation, file, p, l.layout.Offset(from))
		})
		if err != nil {
			return err
		}
		return l.writeZeros(iostat.Preparation, file, l.layout.Offset(at), l.layout.SegmentSize)
	})
	return sums, err
}

// commitFork stores the new timeline's mark, which is the moment of the fork,
// and brings memory and the other files in line with it.
func (l *Log) commitFork(next wal.History, sums format.Sums) error {
	l.markMu.Lock()
	defer l.markMu.Unlock()
	at := sums.End
	m := l.stored
	m.Timeline = next.Timeline
	m.NewestTimeline = max(m.NewestTimeline, next.Timeline)
	m.LSN = at
	m.Anchor = at
	m.Opening = false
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
	l.pos.restart(m, at)
	l.history = next
	l.sums = sums
	l.prepared = l.layout.NextSegment(at)
	l.mu.Unlock()
	l.options.Logger.Info("following a new timeline",
		zap.Uint32("timeline", next.Timeline), zap.Stringer("switch_point", at))

	if err := l.ring.keepBelow(at); err != nil {
		return l.fail(err)
	}
	l.dirty = at
	l.checksummer.scanner = wal.NewScanner(l.layout, next.Timeline, at)
	signal(l.wantMaintenance)
	if err := l.cleanUp(at); err != nil { // the next start tries again
		l.options.Logger.Error("cannot clear away the old timeline's files", zap.Error(l.failIfSync(err)))
	}
	return nil
}
