package archive

import (
	"errors"
	"fmt"
	"os"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// scratchDir holds segments on their way in from outside the log.
	scratchDir = "restoring"
	// scratchHeadroom is how many segments of free space they leave to the log.
	scratchHeadroom = 16
)

// ClearScratch removes what a crash has left in a data directory. No Archiver may be in use there.
func ClearScratch(dir disk.Dir) error { return os.RemoveAll(dir.Path(scratchDir)) }

// newScratch makes a directory for one segment. It never takes the log's last free space, which commits need.
func newScratch(dir disk.Dir, layout wal.Layout) (path string, err error) {
	free, _, err := dir.Space()
	if err != nil {
		return "", err
	}
	parent := dir.Path(scratchDir)
	if free < scratchHeadroom*layout.SegmentSize {
		parent = os.TempDir()
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "walproxy-")
}

// checkSegment makes sure that a file is the whole of the named segment, and that its records pass their checksums.
func checkSegment(f *os.File, layout wal.Layout, name string) error {
	info, err := f.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case info.Size() != layout.SegmentSize:
		return fmt.Errorf("it has %d bytes and not %d", info.Size(), layout.SegmentSize)
	}
	buf := buffers.Get().(*[maxFrame]byte)
	defer buffers.Put(buf)
	timeline, start, _ := layout.ParseSegmentName(name)
	scanner := wal.NewScanner(layout, timeline, start)
	for offset := int64(0); offset < layout.SegmentSize; offset += chunkSize {
		p := buf[:chunkSize]
		if _, err := f.ReadAt(p, offset); err != nil {
			return err
		}
		if offset == 0 {
			if err := checkFirstPage(p, layout, start); err != nil {
				return err
			}
		}
		if err := scanner.Feed(p, nil); err != nil {
			return fmt.Errorf("after %s: %w", scanner.End(), err)
		}
	}
	return nil
}

// checkFirstPage names the two usual mistakes, for which the scanner has only general words.
func checkFirstPage(page []byte, layout wal.Layout, start lsn) error {
	stated, err := wal.ReadLayout(page[:wal.LongHeaderSize])
	switch {
	case err != nil:
		return err
	case stated.SystemID != layout.SystemID:
		return otherClusterError(stated.SystemID, layout.SystemID)
	case !wal.StatesPosition(page, start):
		return fmt.Errorf("it does not hold the WAL at %s", start)
	}
	return nil
}
