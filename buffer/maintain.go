package buffer

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/wal"
)

// recycleAhead is how many future segments are worth keeping. Reusing a pruned
// file spares writing its zeros, which would compete with commits.
const recycleAhead = 2

// maintain does the file work that is kept off the commit path. None of its
// three jobs rests on another, so each is tried even if one before it failed.
// Pruning comes first, because it is what cures a full disk.
func (l *Log) maintain() error {
	l.maintainMu.Lock()
	defer l.maintainMu.Unlock()
	p, err := l.positions()
	if err != nil {
		return err
	}
	pruneErr := l.failIfSync(l.prune())
	prepareErr := l.prepareThrough(l.layout.NextSegment(p.received))
	sealErr := l.failIfSync(l.seal())
	return errors.Join(pruneErr, prepareErr, sealErr)
}

// seal gives each segment that the mark has passed its sums and its final name. It needs maintainMu.
func (l *Log) seal() error {
	blocks := lsn(l.layout.SegmentSize) / format.BlockSize(l.layout)
	for {
		l.mu.Lock()
		start := l.sums.Start
		if l.layout.NextSegment(start) > l.pos.mark {
			l.mu.Unlock()
			return nil
		}
		sums := slices.Clone(l.sums.List[:blocks])
		name := l.history.SegmentFile(l.layout, start)
		l.mu.Unlock()

		if err := format.WriteSums(l.fs, name, sums); err != nil {
			return err
		}
		l.retireSegments(start + 1)
		path := format.WALPath(name)
		// The rename is done already if a crash came before the next mark.
		if err := ignoreMissing(l.fs.Rename(path+wal.PartialSuffix, path)); err != nil {
			return err
		}
		if err := l.fs.SyncDir(format.WALDir); err != nil {
			return err
		}
		l.mu.Lock()
		l.sums.Start = l.layout.NextSegment(start)
		l.sums.List = l.sums.List[blocks:]
		l.mu.Unlock()
	}
}

// Forget gives up the whole segments below a position, as far as recovery does
// not need them. Reading there fails at once; the files go in the background.
func (l *Log) Forget(below pglogrepl.LSN) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest := l.layout.SegmentStart(min(below, l.sums.Start, l.pos.anchor)); oldest > l.pos.oldest {
		l.pos.oldest = oldest
		signal(l.wantMark)
	}
}

// prune removes the files that the stored mark no longer lists. It needs maintainMu.
func (l *Log) prune() error {
	l.markMu.Lock()
	oldest := l.stored.Oldest
	l.markMu.Unlock()
	for l.pruned < oldest {
		name := l.History().SegmentFile(l.layout, l.pruned)
		if err := l.recycle(format.WALPath(name)); err != nil {
			return err
		}
		if err := ignoreMissing(l.fs.Remove(format.WALPath(name))); err != nil {
			return err
		}
		if err := ignoreMissing(l.fs.Remove(format.SumsPath(name))); err != nil {
			return err
		}
		l.mu.Lock()
		l.pruned = l.layout.NextSegment(l.pruned)
		l.mu.Unlock()
	}
	return nil
}

// FileBytes is the size of the log's segment files: with those made ahead of need, and those yet to be pruned.
func (l *Log) FileBytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return int64(l.prepared - l.pruned)
}

// recycle makes a pruned file a future segment, if one is wanted. Its old pages
// state their own positions, so recovery cannot take them for new WAL.
func (l *Log) recycle(path string) error {
	if format.CheckSize(l.fs, l.layout, path) != nil {
		return nil //nolint:nilerr // a damaged file is only removed
	}
	limit := l.State().Received + recycleAhead*lsn(l.layout.SegmentSize)
	return l.prepareNext(limit, func(future string) error {
		if err := l.fs.Rename(path, future); err != nil {
			return err
		}
		return l.fs.SyncDir(format.WALDir)
	})
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
