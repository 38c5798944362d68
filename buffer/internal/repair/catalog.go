package repair

import (
	"errors"
	"io"
	"strings"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

func (r *repair) mendCatalog() error {
	damage, err := damageIn(disk.ReadRecord(r.fs, format.CatalogName, &r.catalog))
	if err != nil {
		return err
	}
	if damage == nil {
		r.layout = r.catalog.Layout
		impossible := format.CheckLayout(r.layout)
		if impossible == nil {
			return nil
		}
		damage = disk.Damaged(r.fs, format.CatalogName, "%v", impossible)
	}
	return r.rebuildCatalog(damage)
}

func (r *repair) rebuildCatalog(damage error) error {
	names, err := r.fs.List(format.WALDir)
	if err != nil {
		return err
	}
	r.layout, err = r.commonLayout(names)
	if errors.Is(err, ErrNothingLeft) {
		r.Report(damage, "No segment is sound enough to rebuild it from, so the whole log is set aside.")
	}
	if err != nil {
		return err
	}
	r.catalog = format.Catalog{Layout: r.layout, HistorySums: map[uint32]uint32{}}
	for _, name := range names {
		timeline, ok := wal.ParseHistoryName(name)
		if !ok {
			continue
		}
		content, err := disk.ReadFile(r.fs, format.HistoryPath(timeline))
		if _, err := damageIn(err); err != nil {
			return err
		}
		if isHistory(timeline, content) {
			r.catalog.HistorySums[timeline] = disk.Checksum(0, content)
		}
	}
	r.Report(damage, "Rebuilt it from the segments and history files. "+
		"The count of lost commits starts again from zero.")
	return r.writeCatalog()
}

func (r *repair) writeCatalog() error {
	return r.replace(format.CatalogName, func() error { return r.catalog.Store(r.fs) })
}

// commonLayout returns what most segments state, since no checksum covers a segment's header.
func (r *repair) commonLayout(names []string) (wal.Layout, error) {
	var common wal.Layout
	votes := map[wal.Layout]int{}
	for _, name := range names {
		layout, ok, err := r.layoutOf(name)
		if err != nil {
			return wal.Layout{}, err
		}
		if !ok {
			continue
		}
		votes[layout]++
		if votes[layout] > votes[common] {
			common = layout
		}
	}
	if len(votes) == 0 {
		return wal.Layout{}, ErrNothingLeft
	}
	return common, nil
}

// layoutOf reports false unless a file's header leads to a valid record.
func (r *repair) layoutOf(name string) (layout wal.Layout, ok bool, err error) {
	segment := strings.TrimSuffix(name, wal.PartialSuffix)
	if !wal.IsSegmentName(segment) {
		return layout, false, nil
	}
	file, err := r.fs.Open(format.WALPath(name), disk.Read)
	if err != nil {
		return layout, false, err
	}
	defer file.Close()
	header := make([]byte, wal.LongHeaderSize)
	if _, err := file.ReadAt(header, 0); err != nil && !errors.Is(err, io.EOF) {
		return layout, false, err
	}
	layout, _ = wal.ReadLayout(header) // its bounds are a real server's, and a log's are wider
	if !layout.IsWorkable() {
		return layout, false, nil
	}
	timeline, start, _ := layout.ParseSegmentName(segment)
	_, err = feedFile(wal.NewScanner(layout, timeline, start), layout, file, func(*wal.Record) bool {
		ok = true
		return false
	})
	return layout, ok, err
}
