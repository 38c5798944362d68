package tap

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/walproxy/walproxy/internal/wal"
)

// horizon returns the end of the last page that bears its own address, or start if that is further.
//
// A primary that lost power may have left valid pages beyond a hole, and its
// next life may write records that join up with them. All of them lie below the
// horizon. PostgreSQL flushes a segment before it writes the next, so only the
// last segment that it wrote can have a hole, which may be its first page.
func (s *segments) horizon(start wal.LSN) (wal.LSN, error) {
	begun, err := s.lastBegunSegment(start)
	if err != nil {
		return 0, err
	}
	for _, segment := range []wal.LSN{s.layout.NextSegment(begun), begun} {
		end, err := s.endOfOwnPages(segment, s.layout.SegmentSize)
		if err != nil {
			return 0, err
		}
		if end != 0 {
			return max(start, end), nil
		}
	}
	return start, nil
}

// lastBegunSegment returns the last segment whose first page is its own, and at least the one that holds start.
func (s *segments) lastBegunSegment(start wal.LSN) (wal.LSN, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return 0, err
	}
	for _, entry := range slices.Backward(entries) {
		timeline, segment, ok := s.layout.ParseSegmentName(entry.Name())
		if !ok || timeline != s.timeline || segment <= start {
			continue
		}
		end, err := s.endOfOwnPages(segment, s.layout.PageSize)
		if err != nil || end != 0 {
			return segment, err
		}
	}
	return s.layout.SegmentStart(start), nil
}

// endOfOwnPages searches the first size bytes of a segment, from their end, for
// a page that bears its own address. It returns that page's end, or zero.
//
// These reads may wait for the disk, so they are ordinary ones, which let the rest of the tap run on.
func (s *segments) endOfOwnPages(segment wal.LSN, size int64) (wal.LSN, error) {
	file, err := os.Open(s.path(segment))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer file.Close()
	chunk := make([]byte, min(size, maxRead))
	for offset := size - int64(len(chunk)); offset >= 0; offset -= int64(len(chunk)) {
		n, err := file.ReadAt(chunk, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		clear(chunk[n:]) // a crash may have left the file short
		for i := int64(len(chunk)) - s.layout.PageSize; i >= 0; i -= s.layout.PageSize {
			page := segment + wal.LSN(offset+i)
			if wal.StatesPosition(chunk[i:], page) {
				return page + wal.LSN(s.layout.PageSize), nil
			}
		}
	}
	return 0, nil
}
