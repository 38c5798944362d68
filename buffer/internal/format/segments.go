package format

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// SegmentFile is an entry of wal/ that has a segment's name.
type SegmentFile struct {
	Name     string // without the suffix
	Timeline uint32
	Start    wal.LSN
	Partial  bool
}

// Path is the file's place in the data directory.
func (f SegmentFile) Path() string {
	if f.Partial {
		return WALPath(f.Name + wal.PartialSuffix)
	}
	return WALPath(f.Name)
}

// ListSegments returns the segment files of every timeline, in the order of their names.
func ListSegments(fsys disk.FS, layout wal.Layout) ([]SegmentFile, error) {
	names, err := fsys.List(WALDir)
	var files []SegmentFile
	for _, name := range names {
		name, partial := strings.CutSuffix(name, wal.PartialSuffix)
		if timeline, start, ok := layout.ParseSegmentName(name); ok {
			files = append(files, SegmentFile{name, timeline, start, partial})
		}
	}
	return files, err
}

// OpenSegment opens a segment for reading, and returns the path that it has. It
// tries the two names in the order in which sealing gives them, so that it
// cannot miss a file that is being renamed.
func OpenSegment(fsys disk.FS, segment string) (file disk.File, path string, err error) {
	path = WALPath(segment + wal.PartialSuffix)
	file, err = fsys.Open(path, disk.Read)
	if errors.Is(err, fs.ErrNotExist) {
		path = WALPath(segment)
		file, err = disk.OpenRequired(fsys, path, disk.Read)
	}
	if err != nil {
		return nil, "", err
	}
	return file, path, nil
}

// CheckSize reports a segment file of the wrong size as damage.
func CheckSize(fsys disk.FS, layout wal.Layout, path string) error {
	file, err := disk.OpenRequired(fsys, path, disk.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Size()
	if err == nil && size != layout.SegmentSize {
		return WrongSize(fsys, layout, path, size)
	}
	return err
}

// WrongSize is the damage that CheckSize finds.
func WrongSize(fsys disk.FS, layout wal.Layout, path string, size int64) error {
	return disk.Damaged(fsys, path, "it has %d bytes and not %d", size, layout.SegmentSize)
}

// ShortOfRelease is the damage of a log that ends before the WAL that a handover let out does.
func ShortOfRelease(fsys disk.FS, path string, end, released wal.LSN) error {
	return disk.Damaged(fsys, path, "its WAL ends at %s, before the %s that a handover released", end, released)
}
