// Package format has the stored forms of a log, which an open log and a repair
// share: the files' names, the mark, the catalog and the block sums. It keeps no
// state and takes no locks. Package buffer describes the directory.
package format

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// The log's entries in a data directory.
const (
	CatalogName = "catalog"
	MarkName    = "mark"
	WALDir      = "wal"
	SumsDir     = "sums"
	AsideDir    = "set-aside"
)

// WALPath is the place of a complete segment's file, or another of wal/.
func WALPath(name string) string { return WALDir + "/" + name }

// SumsPath is the place of a complete segment's sums.
func SumsPath(segment string) string { return SumsDir + "/" + segment }

// HistoryPath is the place of a timeline's history file.
func HistoryPath(timeline uint32) string { return WALPath(wal.HistoryName(timeline)) }

// MakeDirs makes the directories that every log has. It does not flush their names.
func MakeDirs(fsys disk.FS) error {
	if err := fsys.MakeDir(WALDir); err != nil {
		return err
	}
	return fsys.MakeDir(SumsDir)
}

// IsEmpty tells a new directory from one that has a log, even a log that has lost its catalog.
func IsEmpty(fsys disk.FS) (bool, error) {
	top, err := fsys.List(".")
	if err != nil || slices.Contains(top, CatalogName) {
		return false, err
	}
	names, err := fsys.List(WALDir)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return !slices.ContainsFunc(names, func(name string) bool {
		return wal.IsSegmentName(strings.TrimSuffix(name, wal.PartialSuffix))
	}), err
}
