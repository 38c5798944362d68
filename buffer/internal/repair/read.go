package repair

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// A repair reads files as they are, without the sums that an open log insists on.

// visitor is shown each valid record, and returns false to end the scan there. It may be nil.
type visitor = func(*wal.Record) bool

// currentFiles lists the segments of the current history, in order.
func (r *repair) currentFiles() ([]format.SegmentFile, error) {
	files, err := format.ListSegments(r.fs, r.layout)
	files = slices.DeleteFunc(files, func(file format.SegmentFile) bool {
		return file.Name != r.history.SegmentFile(r.layout, file.Start)
	})
	slices.SortStableFunc(files, func(a, b format.SegmentFile) int { return cmp.Compare(a.Start, b.Start) })
	return files, err
}

// pathAt names the file that readers would open for a position.
func (r *repair) pathAt(at lsn) string {
	path := format.WALPath(r.history.SegmentFile(r.layout, at))
	// An error comes again when the file is read.
	if partial, _ := disk.Exists(r.fs, path+wal.PartialSuffix); partial {
		return path + wal.PartialSuffix
	}
	return path
}

// read fills p from within one segment.
func (r *repair) read(p []byte, at lsn) error {
	file, name, err := format.OpenSegment(r.fs, r.history.SegmentFile(r.layout, at))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(p, r.layout.Offset(at))
	if errors.Is(err, io.EOF) {
		return disk.Damaged(r.fs, name, "it is truncated")
	}
	return err
}

func (r *repair) sumBlocks(from, to lsn) (format.Sums, error) {
	sums := format.SumsFrom(from)
	block := format.BlockSize(r.layout)
	scratch := make([]byte, block)
	for sums.End < to {
		p := scratch[:min(block, to-sums.End)]
		if err := r.read(p, sums.End); err != nil {
			return sums, err
		}
		sums.Add(block, p)
	}
	return sums, nil
}

// anchorAt returns where to scan from, so as to check the record that crosses
// into a segment. That is the segment's start if the record's own is not sound.
func (r *repair) anchorAt(start, oldest lsn) lsn {
	anchor, err := r.layout.FindAnchor(start, int64(start-oldest), r.read)
	if err != nil || r.isUnserved(anchor) {
		return start
	}
	return anchor
}

// scan returns the end of the valid records from a position on, or of those up to where visit stops.
func (r *repair) scan(from lsn, visit visitor) (lsn, error) {
	scanner := wal.NewScanner(r.layout, r.history.Timeline, from)
	for {
		if more, err := r.feedPath(scanner, r.pathAt(scanner.Pos()), visit); err != nil || !more {
			return scanner.End(), err
		}
	}
}

// feedPath is feedFile for a file that may be missing, which ends the scan.
func (r *repair) feedPath(scanner *wal.Scanner, path string, visit visitor) (more bool, err error) {
	file, err := disk.OpenRequired(r.fs, path, disk.Read)
	if err != nil {
		_, err = damageIn(err)
		return false, err
	}
	defer file.Close()
	return feedFile(scanner, r.layout, file, visit)
}

// feedFile feeds the rest of a segment, and reports whether the scan goes on in the next.
func feedFile(scanner *wal.Scanner, layout wal.Layout, file disk.File, visit visitor) (more bool, err error) {
	block := make([]byte, format.BlockSize(layout))
	more = true
	for next := layout.NextSegment(scanner.Pos()); more && scanner.Pos() < next; {
		n, err := file.ReadAt(block[:min(lsn(len(block)), next-scanner.Pos())], layout.Offset(scanner.Pos()))
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		invalid := scanner.Feed(block[:n], func(record *wal.Record) bool {
			more = visit == nil || visit(record)
			return more
		})
		more = more && invalid == nil && n > 0
	}
	return more, nil
}
