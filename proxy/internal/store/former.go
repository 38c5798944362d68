package store

// This file sets a log aside, for `walproxy join --force`.
//
// One write of a record decides it. The files then move, and if a crash comes
// between, the next start moves the rest before it looks at any of them.

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/lineage"
)

const (
	formerFile = "former-logs"
	asideDir   = "set-aside"
)

// What belongs to one log. Together it is a data directory of its own.
var (
	logDirs  = []string{"wal", "sums"}
	logFiles = []string{"catalog", "mark", "slots", "group-slots", "archive-progress", clusterFile, lastHostFile}
)

// formerLogs is what outlasts the logs that were set aside.
type formerLogs struct {
	// Directory has the latest of them. While Moving, some of its files are not there yet.
	Directory string `json:"directory"`
	Moving    bool   `json:"moving,omitempty"`
	// Clusters has the latest log of each, by system identifier, for the sake of its promises.
	Clusters map[uint64]lineage.Lineage `json:"clusters"`
}

// decide stores that the log which is in fsys, and closed, is to be set aside.
func (f formerLogs) decide(fsys disk.FS, log lineage.Lineage) (formerLogs, error) {
	taken, err := fsys.List(asideDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	n := 1
	for slices.Contains(taken, fmt.Sprint("log-", n)) {
		n++
	}
	next := formerLogs{
		Directory: fmt.Sprint(asideDir, "/log-", n),
		Moving:    true,
		Clusters:  map[uint64]lineage.Lineage{},
	}
	maps.Copy(next.Clusters, f.Clusters)
	next.Clusters[log.SystemID] = log
	if err := next.makeDirs(fsys); err != nil { // a disk that is too full must refuse while nothing has changed
		return f, err
	}
	return next, disk.WriteRecord(fsys, formerFile, next)
}

func (f formerLogs) makeDirs(fsys disk.FS) error {
	for _, dir := range logDirs {
		if err := disk.MakeDirs(fsys, path.Join(f.Directory, dir)); err != nil {
			return err
		}
	}
	return nil
}

// loadFormer reads the record, if there is one, and finishes what it has decided.
func loadFormer(fsys disk.FS) (f formerLogs, err error) {
	exists, err := disk.Exists(fsys, formerFile)
	if err != nil || !exists {
		return f, err
	}
	if err := disk.ReadRecord(fsys, formerFile, &f); err != nil {
		return formerLogs{}, err
	}
	if f.Moving {
		if err := f.moveFiles(fsys); err != nil {
			return f, fmt.Errorf("cannot finish moving the log to %s: %w", fsys.Path(f.Directory), err)
		}
		f.Moving = false
		err = disk.WriteRecord(fsys, formerFile, f)
	}
	return f, err
}

func (f formerLogs) moveFiles(fsys disk.FS) error {
	// This also flushes the record's name, which after a crash may be in the page cache alone.
	if err := f.makeDirs(fsys); err != nil {
		return err
	}
	for _, dir := range logDirs {
		names, err := fsys.List(dir)
		if err != nil {
			return err
		}
		if err := f.move(fsys, dir, names); err != nil {
			return err
		}
	}
	return f.move(fsys, ".", logFiles)
}

// move passes over files that are missing.
func (f formerLogs) move(fsys disk.FS, dir string, names []string) error {
	for _, name := range names {
		err := fsys.Rename(path.Join(dir, name), path.Join(f.Directory, dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := fsys.SyncDir(path.Join(f.Directory, dir)); err != nil {
		return err
	}
	return fsys.SyncDir(dir)
}

// SetAside decides that the log, which has been closed, gives way to a new one.
// The next Store to open the directory moves its files.
func (s *Store) SetAside() (directory string, err error) {
	next, err := s.former.decide(s.Dir, s.Lineage())
	return s.Dir.Path(next.Directory), err
}

// FormerDirectory has the log that was last set aside, within the data directory. It is "" if none ever was.
func (s *Store) FormerDirectory() string { return s.former.Directory }

// Former is the log of a cluster that was last set aside. It is zero if there is
// none, and once there is a new log, which has taken its promises over.
func (s *Store) Former(systemID uint64) lineage.Lineage {
	if s.HasLog() {
		return lineage.Lineage{}
	}
	return s.former.Clusters[systemID]
}

// MendFormer finishes setting a log aside, and does without a record that is damaged.
func (s *Store) MendFormer(with buffer.RepairOptions) error {
	_, damage := loadFormer(s.Dir)
	if !disk.IsDamage(damage) {
		return damage
	}
	with.Report(damage, "Set it aside. A new log must learn from the group what the former ones had promised.")
	return with.Aside.Move(formerFile)
}
