package repair

import (
	"bytes"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/buffer/internal/format"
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
	return start, ok && path.Dir(name) == format.WALDir
}

func (k keepingFS) Remove(name string) error {
	keep := !strings.HasSuffix(name, disk.TempSuffix)
	if start, ok := k.segmentStart(name); ok && strings.HasSuffix(name, wal.PartialSuffix) {
		file, err := k.FS.Open(name, disk.Read)
		if err != nil {
			return err
		}
		defer file.Close()
		keep, err = k.hasWAL(file, start)
		if err != nil {
			return err
		}
		isCurrent := path.Base(name) == k.repair.history.SegmentFile(k.repair.layout, start)+wal.PartialSuffix
		if keep && isCurrent {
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

// hasWAL reports whether any page of a segment, from a position on, was written for that place.
func (k keepingFS) hasWAL(file disk.File, from lsn) (bool, error) {
	layout := k.repair.layout
	header := make([]byte, wal.LongHeaderSize)
	for page := layout.PageStart(from); page < layout.NextSegment(from); page += lsn(layout.PageSize) {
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

// keepingFile is a segment that is copied aside before a write destroys WAL in it.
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
		keep, err := f.fs.hasWAL(f.File, at)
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
			"Took that out of the log. If a crash tore the write, none of it was acknowledged; "+
				"either way the upstream can send it again.")
	}
}
