package repair

import (
	"errors"
	"io"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// mendUnsealed gives the files from sealed on the names and sizes that recovery expects.
func (r *repair) mendUnsealed(files []format.SegmentFile, sealed lsn) error {
	all, err := format.ListSegments(r.fs, r.layout)
	if err != nil {
		return err
	}
	for _, file := range all {
		if !file.Partial && file.Timeline > r.history.Timeline {
			r.Report(disk.Damaged(r.fs, file.Path(), "the log is on timeline %d", r.history.Timeline), "Set it aside.")
			if err := r.Aside.Move(file.Path()); err != nil {
				return err
			}
		}
	}
	for _, file := range files {
		if file.Start >= sealed && !file.Partial {
			if err := r.adoptCopy(file); err != nil {
				return err
			}
		}
	}
	for _, file := range files {
		if file.Start >= sealed {
			if err := r.mendSize(format.WALPath(file.Name + wal.PartialSuffix)); err != nil {
				return err
			}
		}
	}
	return nil
}

// adoptCopy makes a file that was never sealed here the .partial one, unless that has more valid WAL.
func (r *repair) adoptCopy(file format.SegmentFile) error {
	partial := file.Path() + wal.PartialSuffix
	copyEnd, err := r.validEnd(file.Path(), file.Start)
	if err != nil {
		return err
	}
	partialEnd, err := r.validEnd(partial, file.Start)
	if err != nil {
		return err
	}
	damage := disk.Damaged(r.fs, file.Path(), "it has a complete segment's name, but no sums")
	if copyEnd < partialEnd {
		r.Report(damage, "Set it aside, because the .partial file has more valid WAL.")
		return r.Aside.Move(file.Path())
	}
	r.Report(damage, "Took it as the .partial file.")
	return r.replace(partial, func() error {
		if err := r.fs.Rename(file.Path(), partial); err != nil {
			return err
		}
		return r.fs.SyncDir(format.WALDir)
	})
}

// validEnd returns the end of the valid records in one segment's file.
func (r *repair) validEnd(path string, start lsn) (lsn, error) {
	scanner := wal.NewScanner(r.layout, r.history.Timeline, start)
	_, err := r.feedPath(scanner, path, nil)
	return scanner.End(), err
}

// mendSize cuts a file to a segment's size, or pads it with zeros.
func (r *repair) mendSize(path string) error {
	old, err := r.fs.Open(path, disk.Read)
	if err != nil {
		return err
	}
	defer old.Close()
	size, err := old.Size()
	if err != nil || size == r.layout.SegmentSize {
		return err
	}
	r.Report(format.WrongSize(r.fs, r.layout, path, size),
		"Gave it its size again. Any WAL that was cut off must come from the upstream.")
	return r.replace(path, func() error {
		return disk.Replace(r.fs, path, func(file disk.File) error {
			block := make([]byte, format.BlockSize(r.layout))
			for offset := int64(0); offset < r.layout.SegmentSize; offset += int64(len(block)) {
				n, err := old.ReadAt(block, offset)
				if err != nil && !errors.Is(err, io.EOF) {
					return err
				}
				clear(block[n:])
				if _, err := file.WriteAt(block, offset); err != nil {
					return err
				}
			}
			return nil
		})
	})
}
