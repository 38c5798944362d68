package buffer

import (
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// Loss is WAL that may have been acknowledged, and that a promotion left behind.
type Loss struct {
	Timeline uint32        `json:"timeline"`
	From     pglogrepl.LSN `json:"from"`
	To       pglogrepl.LSN `json:"to"`
	Commits  uint64        `json:"commits"`
}

// Directory is where the segments are kept, within the data directory.
func (loss Loss) Directory() string {
	return fmt.Sprintf("%s/timeline-%d-from-%016X", asideDir, loss.Timeline, uint64(loss.From))
}

// Losses returns every loss ever recorded, oldest first.
func (l *Log) Losses() []Loss { return slices.Clone(l.currentCatalog().Losses) }

// RecordLoss counts and stores what a fork of the current timeline drops. It
// returns the zero Loss if that cannot have been acknowledged.
func (l *Log) RecordLoss(at pglogrepl.LSN) (Loss, error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.tendMu.Lock()
	defer l.tendMu.Unlock()
	return l.recordLoss(at)
}

// recordLoss needs writeMu, and tendMu so that what it counts is not pruned meanwhile.
func (l *Log) recordLoss(at lsn) (Loss, error) {
	p, err := l.positions()
	if err != nil {
		return Loss{}, err
	}
	c, loss := l.currentCatalog(), Loss{Timeline: l.History().Timeline, From: at, To: p.vouched()}
	if n := len(c.Losses) - 1; n >= 0 && c.Losses[n].Timeline == loss.Timeline {
		if c.Losses[n].From == at && c.Losses[n].To >= loss.To {
			return c.Losses[n], nil
		}
		c.Losses = c.Losses[:n] // a fork that was not followed
	}
	if at >= loss.To {
		return Loss{}, nil
	}
	scanner := wal.NewScanner(l.layout, loss.Timeline, max(at, p.oldest))
	err = l.checker.each(scanner.Pos(), loss.To, func(p []byte, at lsn) error {
		_ = l.scanPast(&scanner, p, at, func(record *wal.Record) bool { // count whatever can be read
			if record.IsCommit() {
				loss.Commits++
			}
			return true
		})
		return nil
	})
	if err != nil {
		return Loss{}, l.noteDamage(err)
	}
	c.Losses = append(slices.Clone(c.Losses), loss)
	if err := l.settle(); err != nil { // so that a crash keeps what was counted
		return Loss{}, err
	}
	if err := l.storeCatalog(c); err != nil {
		return Loss{}, err
	}
	level := zap.WarnLevel
	if loss.Commits > 0 {
		level = zap.ErrorLevel
	}
	l.options.Logger.Log(level, "a promotion left WAL behind that may have been acknowledged",
		zap.Uint64("lost_commits", loss.Commits), zap.Uint32("timeline", loss.Timeline), zap.Stringer("from", loss.From),
		zap.Stringer("to", loss.To), zap.String("set_aside_in", l.fs.Path(loss.Directory())))
	return loss, nil
}

// Fork moves the log to a timeline that leaves the current one at or below the
// confirmed position. histories has that timeline's history file, and any other
// that the log lacks. What lies beyond the fork is dropped, or set aside if it
// may have been acknowledged.
func (l *Log) Fork(timeline uint32, histories map[uint32][]byte) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.tendMu.Lock()
	defer l.tendMu.Unlock()
	p, err := l.ready()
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
	if err := l.settle(); err != nil {
		return err
	}
	if err := l.failIfSync(l.seal()); err != nil {
		return err
	}
	if err := l.failIfSync(l.prune()); err != nil {
		return err
	}
	if at < l.pruned { // checked only now, since Forget does not wait for a fork
		return fmt.Errorf("timeline %d begins at %s, before the oldest WAL kept (%s); only a new data_dir can follow it", timeline, at, l.pruned)
	}
	c, err := l.currentCatalog().withHistories(l.fs, histories)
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
func (l *Log) copyPrefix(next wal.History, at lsn) (blockSums, error) {
	start, block := l.layout.SegmentStart(at), blockSize(l.layout)
	sums := blockSums{start: start, end: start}
	err := disk.Replace(l.fs, walDir+"/"+next.SegmentFile(l.layout, at)+wal.PartialSuffix, func(file disk.File) error {
		err := l.checker.each(start, at, func(p []byte, from lsn) error {
			sums.extend(block, len(p), sums.next(block, p))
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
func (l *Log) commitFork(next wal.History, sums blockSums) error {
	l.markMu.Lock()
	defer l.markMu.Unlock()
	at, m := sums.end, l.stored
	m.Timeline, m.NewestTimeline = next.Timeline, max(m.NewestTimeline, next.Timeline)
	m.LSN, m.Anchor, m.Sealed, m.Sum, m.Opening = at, at, sums.start, sums.total(), false
	m.Oldest = min(m.Oldest, sums.start) // Forget may have passed the fork meanwhile, but nothing was pruned
	if err := l.storeMark(m); err != nil {
		return l.fail(err) // the disk may now hold either mark
	}
	l.retireSegments(^lsn(0))
	l.mu.Lock()
	if l.pos.received > max(at, l.pos.confirmed) {
		l.pos.retract(max(at, l.pos.confirmed))
	}
	l.cutReaders(at)
	l.pos.restart(m, at)
	l.history, l.sums, l.prepared = next, sums, l.layout.NextSegment(at)
	l.mu.Unlock()
	l.options.Logger.Info("following a new timeline", zap.Uint32("timeline", next.Timeline), zap.Stringer("switch_point", at))

	if err := l.ring.keepBelow(at); err != nil {
		return l.fail(err)
	}
	l.dirty = at
	l.survey.scanner = wal.NewScanner(l.layout, next.Timeline, at)
	signal(l.wantTend)
	if err := l.tidy(at); err != nil { // the next start tries again
		l.options.Logger.Error("cannot clear away the old timeline's files", zap.Error(l.failIfSync(err)))
	}
	return nil
}
