package buffer

import (
	"strings"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
)

// cleanUp leaves in wal/ exactly the files of a log that ends at end. It finishes
// whatever a crash interrupted: a fork, pruning, or making a file.
func (l *Log) cleanUp(end lsn) error {
	l.hasLeftovers = true // until shown otherwise
	m := l.stored
	history := l.History()
	files, err := format.ListSegments(l.fs, l.layout)
	if err != nil {
		return err
	}
	live := map[string]bool{}
	var dead []format.SegmentFile
	for _, file := range files {
		current := file.Name == history.SegmentFile(l.layout, file.Start)
		pastMark := file.Timeline > m.Timeline || (current && l.layout.NextSegment(file.Start) > m.LSN)
		loss, isDropped := l.lossCovering(file)
		wasRewound := isDropped && loss.Timeline > m.Timeline
		switch {
		case pastMark && !file.Partial && !wasRewound:
			return disk.Damaged(l.fs, format.MarkName, "it is at %s, behind the complete segment %s",
				m.LSN, file.Name)
		case current && file.Start >= m.Oldest && file.Start <= end:
			live[file.Name] = true
		default:
			dead = append(dead, file)
		}
	}
	leftovers, err := l.discardAll(dead)
	if err != nil {
		return err
	}
	for at := m.Oldest; at < m.Sealed; at = l.layout.NextSegment(at) {
		if name := history.SegmentFile(l.layout, at); !live[name] {
			// The rest is still worth serving, and its sums can vouch for a copy put in its place.
			_ = l.noteDamage(disk.Damaged(l.fs, format.WALPath(name), "the file is missing"))
			live[name] = true
		}
	}
	if err := l.sweep(format.SumsDir, func(name string) bool { return !live[name] }); err != nil {
		return err
	}
	err = l.sweep(format.WALDir, func(name string) bool { return strings.HasSuffix(name, disk.TempSuffix) })
	l.hasLeftovers = leftovers || err != nil
	return err
}

// discardAll removes files, or sets aside those with WAL that a fork dropped.
func (l *Log) discardAll(files []format.SegmentFile) (leftovers bool, err error) {
	for _, file := range files {
		err := l.discard(file)
		if disk.IsFull(err) && file.Timeline < l.stored.Timeline { // nothing reads it, so serving need not wait
			l.options.Logger.Warn("cannot set dropped WAL aside until the next start", zap.Error(err))
			leftovers = true
		} else if err != nil {
			return true, err
		}
	}
	return leftovers, nil
}

func (l *Log) discard(file format.SegmentFile) error {
	if loss, isDropped := l.lossCovering(file); isDropped {
		return disk.Move(l.fs, file.Path(), loss.Directory()+"/"+file.Name)
	}
	return l.fs.Remove(file.Path())
}

// lossCovering returns the loss that a file has WAL of, among those still to be set aside.
func (l *Log) lossCovering(file format.SegmentFile) (Loss, bool) {
	for _, loss := range l.currentCatalog().Losses {
		overlaps := file.Start < loss.To && l.layout.NextSegment(file.Start) > loss.From
		// A fork below an earlier one drops files of older timelines too.
		if !loss.Done && file.Timeline <= loss.Timeline && overlaps {
			return lossOf(loss), true
		}
	}
	return Loss{}, false
}

// sweep removes a directory's unwanted files and flushes it.
func (l *Log) sweep(dir string, unwanted func(name string) bool) error {
	if err := l.fs.MakeDir(dir); err != nil {
		return err
	}
	names, err := l.fs.List(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if unwanted(name) {
			if err := l.fs.Remove(dir + "/" + name); err != nil {
				return err
			}
		}
	}
	return l.fs.SyncDir(dir)
}
