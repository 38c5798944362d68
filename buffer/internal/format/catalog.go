package format

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// Catalog is what seldom changes. Its maps and slices are replaced, never changed.
type Catalog struct {
	Layout wal.Layout `json:"layout"`
	// HistorySums has the checksum of each timeline's history file.
	HistorySums map[uint32]uint32 `json:"history_sums"`
	Losses      []Loss            `json:"losses"`
}

// Loss is the stored form of buffer.Loss.
type Loss struct {
	Timeline uint32  `json:"timeline"`
	From     wal.LSN `json:"from"`
	To       wal.LSN `json:"to"`
	Commits  uint64  `json:"commits"`
	Verdict  string  `json:"verdict,omitempty"`
	Repeat   int     `json:"repeat,omitempty"`
	// Done is set once nothing of it is left in wal/, where other WAL may then take its names.
	Done bool `json:"done,omitempty"`
}

// CheckLayout refuses a catalog's layout that passes its checksum and still cannot be.
func CheckLayout(layout wal.Layout) error {
	if !layout.IsWorkable() {
		return fmt.Errorf("the catalog's segment size %d and page size %d are impossible",
			layout.SegmentSize, layout.PageSize)
	}
	return nil
}

// Store replaces the catalog's file.
func (c Catalog) Store(fsys disk.FS) error { return disk.WriteRecord(fsys, CatalogName, c) }

// WithHistories stores history files and returns the catalog that lists them.
func (c Catalog) WithHistories(fsys disk.FS, histories map[uint32][]byte) (Catalog, error) {
	sums := map[uint32]uint32{}
	maps.Copy(sums, c.HistorySums)
	for _, timeline := range slices.Sorted(maps.Keys(histories)) {
		if err := disk.WriteFile(fsys, HistoryPath(timeline), histories[timeline]); err != nil {
			return c, err
		}
		sums[timeline] = disk.Checksum(0, histories[timeline])
	}
	c.HistorySums = sums
	return c, nil
}

// HistoryFile reads and checks a timeline's history file. If the catalog lists
// none, the error wraps fs.ErrNotExist.
func (c Catalog) HistoryFile(fsys disk.FS, timeline uint32) ([]byte, error) {
	sum, listed := c.HistorySums[timeline]
	if !listed {
		return nil, fmt.Errorf("%s: %w", wal.HistoryName(timeline), fs.ErrNotExist)
	}
	content, err := disk.ReadFile(fsys, HistoryPath(timeline))
	if err == nil && disk.Checksum(0, content) != sum {
		return nil, disk.Damaged(fsys, HistoryPath(timeline), "it fails its checksum")
	}
	return content, err
}

// History parses a timeline's history file. A timeline without one has no ancestors.
func (c Catalog) History(fsys disk.FS, timeline uint32) (wal.History, error) {
	if _, listed := c.HistorySums[timeline]; !listed {
		return wal.History{Timeline: timeline}, nil
	}
	content, err := c.HistoryFile(fsys, timeline)
	if err != nil {
		return wal.History{}, err
	}
	return wal.ParseHistory(timeline, content)
}
