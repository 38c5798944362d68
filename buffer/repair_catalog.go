package buffer

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

func (r *repair) mendCatalog() error {
	damage, err := damageIn(disk.ReadRecord(r.fs, catalogName, &r.catalog))
	if err != nil {
		return err
	}
	if damage == nil {
		impossible := checkLayout(r.catalog.Layout)
		if r.layout = r.catalog.Layout; impossible == nil {
			return nil
		}
		damage = disk.Damaged(r.fs, catalogName, "%v", impossible)
	}
	names, err := r.fs.List(walDir)
	if err != nil {
		return err
	}
	if r.layout, err = r.commonLayout(names); errors.Is(err, errNothingLeft) {
		r.Report(damage, "No segment is sound enough to rebuild it from, so the whole log is set aside.")
	}
	if err != nil {
		return err
	}
	r.catalog = catalog{Layout: r.layout, HistorySums: map[uint32]uint32{}}
	for _, name := range names {
		timeline, ok := wal.ParseHistoryName(name)
		if !ok {
			continue
		}
		content, err := disk.ReadFile(r.fs, historyPath(timeline))
		if _, err := damageIn(err); err != nil {
			return err
		}
		if isHistory(timeline, content) {
			r.catalog.HistorySums[timeline] = disk.Checksum(0, content)
		}
	}
	r.Report(damage, "Rebuilt it from the segments and history files. The count of lost commits starts again from zero.")
	return r.writeCatalog()
}

func checkLayout(layout wal.Layout) error { return checkStored(layout, mark{Timeline: 1}) }

func (r *repair) writeCatalog() error {
	return r.replace(catalogName, func() error { return disk.WriteRecord(r.fs, catalogName, r.catalog) })
}

func isHistory(timeline uint32, content []byte) bool {
	history, err := wal.ParseHistory(timeline, content)
	return err == nil && len(history.Forks) > 0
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
		if ok {
			if votes[layout]++; votes[layout] > votes[common] {
				common = layout
			}
		}
	}
	if len(votes) == 0 {
		return wal.Layout{}, errNothingLeft
	}
	return common, nil
}

// layoutOf reports false unless a file's header leads to a valid record.
func (r *repair) layoutOf(name string) (layout wal.Layout, ok bool, err error) {
	segment := strings.TrimSuffix(name, wal.PartialSuffix)
	if !wal.IsSegmentName(segment) {
		return layout, false, nil
	}
	file, err := r.fs.Open(walDir+"/"+name, disk.Read)
	if err != nil {
		return layout, false, err
	}
	defer file.Close()
	header := make([]byte, wal.LongHeaderSize)
	if _, err := file.ReadAt(header, 0); err != nil && !errors.Is(err, io.EOF) {
		return layout, false, err
	}
	if layout, _ = wal.ReadLayout(header); checkLayout(layout) == nil {
		timeline, start, _ := layout.ParseSegmentName(segment)
		_, err = feedFile(wal.NewScanner(layout, timeline, start), layout, file, func(*wal.Record) bool {
			ok = true
			return false
		})
	}
	return layout, ok, err
}

// mendHistories restores each damaged history file. Only the current timeline's is needed to start.
func (r *repair) mendHistories(current uint32) error {
	// Newest first, because a history begins with its parent's.
	var descendants [][]byte
	for _, timeline := range slices.Backward(slices.Sorted(maps.Keys(r.catalog.HistorySums))) {
		content, err := r.catalog.historyFile(r.fs, timeline)
		if _, invalid := wal.ParseHistory(timeline, content); err == nil && invalid != nil {
			err = disk.Damaged(r.fs, historyPath(timeline), "%v", invalid)
		}
		damage, err := damageIn(err)
		if err != nil {
			return err
		}
		if damage != nil {
			if content = r.findHistory(timeline, descendants); content == nil && timeline == current {
				return needsHistory(damage)
			} else if content == nil {
				r.Report(damage, "Standbys that lack it cannot connect until you put a copy in its place.")
				continue
			}
			r.Report(damage, "Restored it from a copy with the right checksum.")
			name := historyPath(timeline)
			if err := r.replace(name, func() error { return disk.WriteFile(r.fs, name, content) }); err != nil {
				return err
			}
		}
		descendants = append(descendants, content)
	}
	if _, listed := r.catalog.HistorySums[current]; listed || current == 1 {
		return nil
	}
	return r.adoptHistory(current)
}

// findHistory returns the content that has the catalog's checksum, or nil.
func (r *repair) findHistory(timeline uint32, descendants [][]byte) []byte {
	matches := func(content []byte) bool {
		return disk.Checksum(0, content) == r.catalog.HistorySums[timeline] && isHistory(timeline, content)
	}
	for _, content := range descendants {
		for end, c := range content {
			if c == '\n' && matches(content[:end+1]) {
				return content[:end+1]
			}
		}
	}
	if content := r.FetchHistory(timeline); matches(content) {
		return content
	}
	return nil
}

// adoptHistory lists a history file that was lost along with the catalog. A
// cluster need not have one at all, if all of its segments are of one timeline.
func (r *repair) adoptHistory(timeline uint32) error {
	name := historyPath(timeline)
	content, err := disk.ReadFile(r.fs, name)
	if _, err := damageIn(err); err != nil {
		return err
	}
	if !isHistory(timeline, content) {
		content = r.FetchHistory(timeline)
	}
	damage := disk.Damaged(r.fs, name, "the catalog does not list it")
	if !isHistory(timeline, content) {
		files, err := listSegments(r.fs, r.layout)
		if slices.ContainsFunc(files, func(file segmentFile) bool { return file.timeline < timeline }) {
			return needsHistory(damage)
		}
		return err
	}
	r.Report(damage, "Took a copy that could not be checked.")
	err = r.replace(name, func() (err error) {
		r.catalog, err = r.catalog.withHistories(r.fs, map[uint32][]byte{timeline: content})
		return err
	})
	if err != nil {
		return err
	}
	return r.writeCatalog()
}

func needsHistory(damage error) error {
	return fmt.Errorf("%w, and the upstream gave no good copy: put one in its place, from any server's pg_wal or the archive, and repeat the repair", damage)
}
