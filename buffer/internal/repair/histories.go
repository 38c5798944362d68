package repair

import (
	"fmt"
	"maps"
	"slices"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// mendHistories restores each damaged history file. Only the current timeline's is needed to start.
func (r *repair) mendHistories(current uint32) error {
	// Newest first, because a history begins with its parent's.
	var descendants [][]byte
	for _, timeline := range slices.Backward(slices.Sorted(maps.Keys(r.catalog.HistorySums))) {
		content, err := r.catalog.HistoryFile(r.fs, timeline)
		if _, invalid := wal.ParseHistory(timeline, content); err == nil && invalid != nil {
			err = disk.Damaged(r.fs, format.HistoryPath(timeline), "%v", invalid)
		}
		damage, err := damageIn(err)
		if err != nil {
			return err
		}
		if damage != nil {
			content = r.findHistory(timeline, descendants)
			if content == nil && timeline == current {
				return needsHistory(damage)
			}
			if content == nil {
				r.Report(damage, "Standbys that lack it cannot connect until you put a copy in its place.")
				continue
			}
			r.Report(damage, "Restored it from a copy with the right checksum.")
			name := format.HistoryPath(timeline)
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
	name := format.HistoryPath(timeline)
	content, err := disk.ReadFile(r.fs, name)
	if _, err := damageIn(err); err != nil {
		return err
	}
	if !isHistory(timeline, content) {
		content = r.FetchHistory(timeline)
	}
	damage := disk.Damaged(r.fs, name, "the catalog does not list it")
	if !isHistory(timeline, content) {
		files, err := format.ListSegments(r.fs, r.layout)
		if slices.ContainsFunc(files, func(file format.SegmentFile) bool { return file.Timeline < timeline }) {
			return needsHistory(damage)
		}
		return err
	}
	r.Report(damage, "Took a copy that could not be checked.")
	err = r.replace(name, func() (err error) {
		r.catalog, err = r.catalog.WithHistories(r.fs, map[uint32][]byte{timeline: content})
		return err
	})
	if err != nil {
		return err
	}
	return r.writeCatalog()
}

func needsHistory(damage error) error {
	return fmt.Errorf("%w, and the upstream gave no good copy: put one in its place, "+
		"from any server's pg_wal or the archive, and repeat the repair", damage)
}

func isHistory(timeline uint32, content []byte) bool {
	history, err := wal.ParseHistory(timeline, content)
	return err == nil && len(history.Forks) > 0
}
