package buffer

import (
	"strings"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// segmentFile is an entry of wal/ that has a segment's name.
type segmentFile struct {
	name     string // without the suffix
	timeline uint32
	start    lsn
	partial  bool
}

func (f segmentFile) path() string {
	if f.partial {
		return walDir + "/" + f.name + wal.PartialSuffix
	}
	return walDir + "/" + f.name
}

func listSegments(fsys disk.FS, layout wal.Layout) ([]segmentFile, error) {
	names, err := fsys.List(walDir)
	var files []segmentFile
	for _, name := range names {
		name, partial := strings.CutSuffix(name, wal.PartialSuffix)
		if timeline, start, ok := layout.ParseSegmentName(name); ok {
			files = append(files, segmentFile{name, timeline, start, partial})
		}
	}
	return files, err
}

// tidy leaves in wal/ exactly the files of a log that ends at end. It finishes
// whatever a crash interrupted: a fork, pruning, or making a file.
func (l *Log) tidy(end lsn) error {
	m, history := l.stored, l.History()
	files, err := listSegments(l.fs, l.layout)
	if err != nil {
		return err
	}
	live := map[string]bool{}
	var dead []segmentFile
	for _, file := range files {
		current := file.name == history.SegmentFile(l.layout, file.start)
		switch {
		case !file.partial && (file.timeline > m.Timeline || (current && l.layout.NextSegment(file.start) > m.LSN)):
			return disk.Damaged(l.fs, markName, "it is at %s, behind the complete segment %s", m.LSN, file.name)
		case current && file.start >= m.Oldest && file.start <= end:
			live[file.name] = true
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
			_ = l.noteDamage(disk.Damaged(l.fs, walDir+"/"+name, "the file is missing")) // the rest is still worth serving
			live[name] = true                                                            // its sums can vouch for a copy put in its place
		}
	}
	if err := l.sweep(sumsDir, func(name string) bool { return !live[name] }); err != nil {
		return err
	}
	return l.sweep(walDir, func(name string) bool { return strings.HasSuffix(name, disk.TempSuffix) })
}

// discard removes a file, unless it holds WAL that a fork dropped.
func (l *Log) discard(file segmentFile) error {
	for _, loss := range l.currentCatalog().Losses {
		// A fork below an earlier one drops files of older timelines too.
		if file.timeline > loss.Timeline || file.start >= loss.To || l.layout.NextSegment(file.start) <= loss.From {
			continue
		}
		err := disk.Move(l.fs, file.path(), loss.Directory()+"/"+file.name)
		if disk.IsFull(err) && file.timeline < l.stored.Timeline { // nothing reads it, so serving need not wait
			l.options.Logger.Warn("cannot set dropped WAL aside until the next start", zap.Error(err))
			return nil
		}
		return err
	}
	return l.fs.Remove(file.path())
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
