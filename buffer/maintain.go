package buffer

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// recycleAhead is how many future segments are worth keeping. Reusing a pruned
// file spares writing its zeros, which would compete with commits.
const recycleAhead = 2

// roundSize is the most segments that one round seals, and the most that it prunes. Sealing many
// at once saves flushes, and the limit keeps either job from starving the other during a burst.
const roundSize = 32

// maintain does the file work that is kept off the commit path.
func (l *Log) maintain() error {
	l.closeRemovedFiles()
	for {
		hasMore, err := l.maintainRound()
		if !hasMore {
			return err
		}
	}
}

// maintainRound has three jobs. None rests on another, so each is tried even if
// one before it failed. Pruning comes first, because it is what cures a full disk.
func (l *Log) maintainRound() (hasMore bool, err error) {
	l.maintainMu.Lock()
	defer l.maintainMu.Unlock()
	p, err := l.positions()
	if err != nil {
		return false, err
	}
	moreToPrune, pruneErr := l.prune()
	prepareErr := l.prepareThrough(l.layout.NextSegment(p.received))
	moreToSeal, sealErr := l.seal()
	return moreToPrune || moreToSeal, errors.Join(pruneErr, prepareErr, sealErr)
}

// finish repeats seal or prune until it has no more to do.
func finish(round func() (hasMore bool, err error)) error {
	for {
		if hasMore, err := round(); !hasMore {
			return err
		}
	}
}

// seal gives a round of the segments that the mark has passed their sums, and then their
// final names. It needs maintainMu.
func (l *Log) seal() (hasMore bool, err error) {
	names, sumsErr := l.writeSums()
	// Those that found room for their sums can be pruned once they are sealed.
	if len(names) > 0 {
		if err := l.nameSealed(names); err != nil {
			return false, errors.Join(sumsErr, l.failIfSync(err))
		}
	}
	return len(names) == roundSize, sumsErr
}

// namesFlushedLater is for a caller that writes several files, and then flushes their directory once.
type namesFlushedLater struct{ disk.FS }

func (namesFlushedLater) SyncDir(string) error { return nil }

// writeSums returns the segments whose sums it has written, even after an error.
func (l *Log) writeSums() (names []string, err error) {
	blocks := int(lsn(l.layout.SegmentSize) / format.BlockSize(l.layout))
	state := l.State()
	for at := state.Sealed; l.layout.NextSegment(at) <= state.Mark; at = l.layout.NextSegment(at) {
		l.mu.Lock()
		sums := slices.Clone(l.sums.List[len(names)*blocks:][:blocks])
		name := l.history.SegmentFile(l.layout, at)
		l.mu.Unlock()
		if err := format.WriteSums(namesFlushedLater{l.fs}, name, sums); err != nil {
			return names, l.failIfSync(err)
		}
		names = append(names, name)
		if len(names) == roundSize {
			break
		}
	}
	return names, nil
}

// nameSealed gives the first unsealed segments their final names, but not before their sums are durable.
func (l *Log) nameSealed(names []string) error {
	if err := l.fs.SyncDir(format.SumsDir); err != nil {
		return err
	}
	size := lsn(len(names)) * lsn(l.layout.SegmentSize)
	end := l.State().Sealed + size
	l.retireSegments(end)
	for _, name := range names {
		path := format.WALPath(name)
		// The rename is done already if a crash came before the next mark.
		if err := ignoreMissing(l.fs.Rename(path+wal.PartialSuffix, path)); err != nil {
			return err
		}
	}
	if err := l.fs.SyncDir(format.WALDir); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sums.Start = end
	l.sums.List = l.sums.List[size/format.BlockSize(l.layout):]
	return nil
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

// prune removes a round of the files that the stored mark no longer lists. It needs maintainMu.
func (l *Log) prune() (hasMore bool, err error) {
	l.markMu.Lock()
	oldest := l.stored.Oldest
	l.markMu.Unlock()
	for count := 0; count < roundSize && l.pruned < oldest; count++ {
		name := l.History().SegmentFile(l.layout, l.pruned)
		// Recycling takes a flush, so a writer that used each file at once would slow pruning to its own pace.
		if count < recycleAhead {
			if err := l.recycle(format.WALPath(name)); err != nil {
				return false, err
			}
		}
		if err := ignoreMissing(l.fs.Remove(format.WALPath(name))); err != nil {
			return false, err
		}
		if err := ignoreMissing(l.fs.Remove(format.SumsPath(name))); err != nil {
			return false, err
		}
		l.mu.Lock()
		l.pruned = l.layout.NextSegment(l.pruned)
		l.mu.Unlock()
	}
	return l.pruned < oldest, nil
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
