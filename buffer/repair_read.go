package buffer

import (
	"errors"
	"io"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// A repair reads files as they are, without the sums that a source insists on.

// read fills p from within one segment.
func (r *repair) read(p []byte, at lsn) error {
	file, name, err := openSegmentFile(r.fs, walDir+"/"+r.history.SegmentFile(r.layout, at), disk.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = file.ReadAt(p, r.layout.Offset(at)); errors.Is(err, io.EOF) {
		return disk.Damaged(r.fs, name, "it is truncated")
	}
	return err
}

func (r *repair) sumBlocks(from, to lsn) (blockSums, error) {
	sums, block := blockSums{start: from, end: from}, blockSize(r.layout)
	scratch := make([]byte, block)
	for sums.end < to {
		p := scratch[:min(block, to-sums.end)]
		if err := r.read(p, sums.end); err != nil {
			return sums, err
		}
		sums.extend(block, len(p), sums.next(block, p))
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
func (r *repair) scan(from lsn, visit func(*wal.Record) bool) (lsn, error) {
	scanner := wal.NewScanner(r.layout, r.history.Timeline, from)
	for {
		if more, err := r.feedPath(scanner, r.pathAt(scanner.Pos()), visit); err != nil || !more {
			return scanner.End(), err
		}
	}
}

func (r *repair) feedPath(scanner *wal.Scanner, path string, visit func(*wal.Record) bool) (more bool, err error) {
	file, err := disk.OpenRequired(r.fs, path, disk.Read)
	if err != nil {
		_, err = damageIn(err)
		return false, err
	}
	defer file.Close()
	return feedFile(scanner, r.layout, file, visit)
}

// feedFile feeds the rest of a segment, and reports whether the scan goes on in the next.
func feedFile(scanner *wal.Scanner, layout wal.Layout, file disk.File, visit func(*wal.Record) bool) (more bool, err error) {
	block := make([]byte, blockSize(layout))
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
