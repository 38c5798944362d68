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
		switch {
		case pastMark && !file.Partial:
			return disk.Damaged(l.fs, format.MarkName, "it is at %s, behind the complete segment %s",
				m.LSN, file.Name)
		case current && file.Start >= m.Oldest && file.Start <= end:
			live[file.Name] = true
		default:
			dead = append(dead, file)
		}
	}
	for _, file := range dead {
		if err := l.discard(file); err != nil {
			return err
		}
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
	return l.sweep(format.WALDir, func(name string) bool { return strings.HasSuffix(name, disk.TempSuffix) })
}

// discard removes a file, unless it holds WAL that a fork dropped.
func (l *Log) discard(file format.SegmentFile) error {
	for _, loss := range l.Losses() {
		// A fork below an earlier one drops files of older timelines too.
		if file.Timeline > loss.Timeline || file.Start >= loss.To || l.layout.NextSegment(file.Start) <= loss.From {
			continue
		}
		err := disk.Move(l.fs, file.Path(), loss.Directory()+"/"+file.Name)
		if disk.IsFull(err) && file.Timeline < l.stored.Timeline { // nothing reads it, so serving need not wait
			l.options.Logger.Warn("cannot set dropped WAL aside until the next start", zap.Error(err))
			return nil
		}
		return err
	}
	return l.fs.Remove(file.Path())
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
