package buffer

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	catalogName = "catalog"
	markName    = "mark"
	walDir      = "wal"
	sumsDir     = "sums"
	asideDir    = "set-aside"

	sectorSize = 512
)

// mark is all that must change atomically. It is rewritten in place, so it can
// be stored on a full disk.
type mark struct {
	Timeline uint32 `json:"timeline"`
	LSN      lsn    `json:"lsn"`
	Anchor   lsn    `json:"anchor"`
	Oldest   lsn    `json:"oldest"`
	// Opening lasts from a log's creation until the mark has passed a whole record.
	Opening bool `json:"opening,omitempty"`
	// Sum covers the bytes from Sealed to LSN, which have no file in sums/ yet.
	Sealed lsn    `json:"sealed"`
	Sum    uint32 `json:"sum"`

	NewestTimeline uint32 `json:"newest_timeline"`
	FencedTimeline uint32 `json:"fenced_timeline"`
	Released       lsn    `json:"released"`
}

// catalog is what seldom changes. Its maps and slices are replaced, never changed.
type catalog struct {
	Layout      wal.Layout        `json:"layout"`
	HistorySums map[uint32]uint32 `json:"history_sums"`
	Losses      []Loss            `json:"losses"`
}

// withHistories stores history files and returns the catalog that lists them.
func (c catalog) withHistories(fsys disk.FS, histories map[uint32][]byte) (catalog, error) {
	sums := map[uint32]uint32{}
	maps.Copy(sums, c.HistorySums)
	for _, timeline := range slices.Sorted(maps.Keys(histories)) {
		if err := disk.WriteFile(fsys, historyPath(timeline), histories[timeline]); err != nil {
			return c, err
		}
		sums[timeline] = disk.Checksum(0, histories[timeline])
	}
	c.HistorySums = sums
	return c, nil
}

func historyPath(timeline uint32) string { return walDir + "/" + wal.HistoryName(timeline) }

func (c catalog) historyFile(fsys disk.FS, timeline uint32) ([]byte, error) {
	sum, listed := c.HistorySums[timeline]
	if !listed {
		return nil, fmt.Errorf("%s: %w", wal.HistoryName(timeline), fs.ErrNotExist)
	}
	content, err := disk.ReadFile(fsys, historyPath(timeline))
	if err == nil && disk.Checksum(0, content) != sum {
		return nil, disk.Damaged(fsys, historyPath(timeline), "it fails its checksum")
	}
	return content, err
}

func (c catalog) history(fsys disk.FS, timeline uint32) (wal.History, error) {
	if _, listed := c.HistorySums[timeline]; !listed {
		return wal.History{Timeline: timeline}, nil
	}
	content, err := c.historyFile(fsys, timeline)
	if err != nil {
		return wal.History{}, err
	}
	return wal.ParseHistory(timeline, content)
}

// HistoryFile returns a timeline's history file, or an error that wraps fs.ErrNotExist.
func (l *Log) HistoryFile(timeline uint32) ([]byte, error) {
	content, err := l.currentCatalog().historyFile(l.fs, timeline)
	return content, l.noteDamage(err)
}

func (l *Log) currentCatalog() catalog {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.catalog
}

// storeCatalog needs writeMu.
func (l *Log) storeCatalog(c catalog) error {
	if err := disk.WriteRecord(l.fs, catalogName, c); err != nil {
		return l.failIfSync(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catalog = c
	return nil
}

// failIfSync stops the log if err is a failed flush. Other errors may pass, so they are only returned.
func (l *Log) failIfSync(err error) error {
	if disk.IsFailedSync(err) {
		return l.fail(err)
	}
	return err
}

// blockSize is the unit that has a checksum, and so the unit of reading from a file.
func blockSize(layout wal.Layout) lsn { return lsn(min(64<<10, layout.SegmentSize/4)) }

// blockSums are the checksums of the blocks from start to end. The last block may be incomplete.
type blockSums struct {
	start, end lsn
	list       []uint32
}

// extend takes the next bytes, which lie within one block, and their running sum.
func (s *blockSums) extend(block lsn, size int, sum uint32) {
	if s.end%block == 0 {
		s.list = append(s.list, 0)
	}
	s.list[len(s.list)-1] = sum
	s.end += lsn(size)
}

// next is the running sum of the last block once p is added to the log.
func (s *blockSums) next(block lsn, p []byte) uint32 {
	if s.end%block == 0 {
		return disk.Checksum(0, p)
	}
	return disk.Checksum(s.list[len(s.list)-1], p)
}

func (s *blockSums) total() uint32 {
	encoded := make([]byte, 0, 4*len(s.list))
	for _, sum := range s.list {
		encoded = binary.LittleEndian.AppendUint32(encoded, sum)
	}
	return disk.Checksum(0, encoded)
}
