package buffer

import (
	"bytes"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// keepingFS sets aside whatever WAL recovery would erase or remove. Zeros and
// the old pages of recycled segments are not worth keeping.
type keepingFS struct {
	disk.FS
	repair *repair
}

// segmentStart reports false for anything but a segment's file.
func (k keepingFS) segmentStart(name string) (lsn, bool) {
	_, start, ok := k.repair.layout.ParseSegmentName(strings.TrimSuffix(path.Base(name), wal.PartialSuffix))
	return start, ok && path.Dir(name) == walDir
}

func (k keepingFS) Remove(name string) error {
	keep := !strings.HasSuffix(name, disk.TempSuffix)
	if start, ok := k.segmentStart(name); ok && strings.HasSuffix(name, wal.PartialSuffix) {
		file, err := k.FS.Open(name, disk.Read)
		if err != nil {
			return err
		}
		defer file.Close()
		if keep, err = k.holdsWAL(file, start, k.repair.layout.NextSegment(start)); err != nil {
			return err
		} else if keep && path.Base(name) == k.repair.history.SegmentFile(k.repair.layout, start)+wal.PartialSuffix {
			k.reportDropped(name)
		}
	}
	if keep {
		return k.repair.Aside.Move(name)
	}
	return k.FS.Remove(name)
}

func (k keepingFS) Open(name string, mode disk.Mode) (disk.File, error) {
	file, err := k.FS.Open(name, mode)
	if start, ok := k.segmentStart(name); ok && err == nil && mode == disk.Write {
		return &keepingFile{File: file, fs: k, name: name, start: start}, nil
	}
	return file, err
}

// holdsWAL reports whether any page in a range was written for that place.
func (k keepingFS) holdsWAL(file disk.File, from, to lsn) (bool, error) {
	layout, header := k.repair.layout, make([]byte, wal.LongHeaderSize)
	for page := layout.PageStart(from); page < to; page += lsn(layout.PageSize) {
		n, err := file.ReadAt(header, layout.Offset(page))
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		if wal.StatesPosition(header[:n], page) {
			return true, nil
		}
	}
	return false, nil
}

type keepingFile struct {
	disk.File
	fs      keepingFS
	name    string
	start   lsn
	checked bool
}

// WriteAt looks once, at the first change, at all that follows: recovery writes in order.
func (f *keepingFile) WriteAt(p []byte, offset int64) (int, error) {
	old := make([]byte, len(p))
	if _, err := f.ReadAt(old, offset); err != nil {
		return 0, err
	}
	if !f.checked && !bytes.Equal(old, p) {
		at := f.start + lsn(offset)
		for i := 0; old[i] == p[i]; i++ {
			at++
		}
		keep, err := f.fs.holdsWAL(f.File, at, f.fs.repair.layout.NextSegment(at))
		if keep {
			f.fs.reportDropped(f.name)
			err = f.fs.repair.Aside.Copy(f.name)
		}
		if err != nil {
			return 0, err
		}
		f.checked = true
	}
	return f.File.WriteAt(p, offset)
}

func (k keepingFS) reportDropped(name string) {
	if _, kept := k.repair.Aside.Kept(); !slices.Contains(kept, name) {
		k.repair.Report(disk.Damaged(k.FS, name, "it has WAL beyond the last valid record"),
			"Took that out of the log. If a crash tore the write, none of it was acknowledged; either way the upstream can send it again.")
	}
}
