package buffer

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// recycleAhead is how many future segments are worth keeping. Reusing a pruned
// file spares writing its zeros, which would compete with commits.
const recycleAhead = 2

// tend does the file work that is kept off the commit path. None of its three
// jobs rests on another, so each is tried even if one before it failed. Pruning
// comes first, because it is what cures a full disk.
func (l *Log) tend() error {
	l.tendMu.Lock()
	defer l.tendMu.Unlock()
	p, err := l.positions()
	if err != nil {
		return err
	}
	pruneErr := l.failIfSync(l.prune())
	prepareErr := l.prepareThrough(l.layout.NextSegment(p.received))
	sealErr := l.failIfSync(l.seal())
	return errors.Join(pruneErr, prepareErr, sealErr)
}

// seal gives each segment that the mark has passed its sums and its final name. It needs tendMu.
func (l *Log) seal() error {
	blocks := lsn(l.layout.SegmentSize) / blockSize(l.layout)
	for {
		l.mu.Lock()
		start := l.sums.start
		if l.layout.NextSegment(start) > l.pos.mark {
			l.mu.Unlock()
			return nil
		}
		sums, name := slices.Clone(l.sums.list[:blocks]), l.history.SegmentFile(l.layout, start)
		l.mu.Unlock()

		if err := disk.WriteRecord(l.fs, sumsDir+"/"+name, sums); err != nil {
			return err
		}
		l.retireSegments(start + 1)
		path := walDir + "/" + name
		// The rename is done already if a crash came before the next mark.
		if err := ignoreMissing(l.fs.Rename(path+wal.PartialSuffix, path)); err != nil {
			return err
		}
		if err := l.fs.SyncDir(walDir); err != nil {
			return err
		}
		l.mu.Lock()
		l.sums.start, l.sums.list = l.layout.NextSegment(start), l.sums.list[blocks:]
		l.mu.Unlock()
	}
}

// Forget gives up the whole segments below a position, as far as recovery does
// not need them. Reading there fails at once; the files go in the background.
func (l *Log) Forget(below pglogrepl.LSN) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest := l.layout.SegmentStart(min(below, l.sums.start, l.pos.anchor)); oldest > l.pos.oldest {
		l.pos.oldest = oldest
		signal(l.wantMark)
	}
}

// prune removes the files that the stored mark no longer lists. It needs tendMu.
func (l *Log) prune() error {
	l.markMu.Lock()
	oldest := l.stored.Oldest
	l.markMu.Unlock()
	for ; l.pruned < oldest; l.pruned = l.layout.NextSegment(l.pruned) {
		name := l.History().SegmentFile(l.layout, l.pruned)
		if err := l.recycle(walDir + "/" + name); err != nil {
			return err
		}
		if err := ignoreMissing(l.fs.Remove(walDir + "/" + name)); err != nil {
			return err
		}
		if err := ignoreMissing(l.fs.Remove(sumsDir + "/" + name)); err != nil {
			return err
		}
	}
	return nil
}

// recycle makes a pruned file a future segment, if one is wanted. Its old pages
// state their own positions, so recovery cannot take them for new WAL.
func (l *Log) recycle(path string) error {
	if l.checkSize(path) != nil {
		return nil //nolint:nilerr // a damaged file is only removed
	}
	limit := l.State().Received + recycleAhead*lsn(l.layout.SegmentSize)
	return l.prepareNext(limit, func(future string) error {
		if err := l.fs.Rename(path, future); err != nil {
			return err
		}
		return l.fs.SyncDir(walDir)
	})
}

func (l *Log) checkSize(path string) error {
	file, err := disk.OpenRequired(l.fs, path, disk.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Size()
	if err == nil && size != l.layout.SegmentSize {
		return disk.Damaged(l.fs, path, "it has %d bytes and not %d", size, l.layout.SegmentSize)
	}
	return err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
