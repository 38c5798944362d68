package buffer

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// Create starts a log at the segment that holds start, where Open found none.
// histories has the history files up to the timeline, by number.
func Create(options Options, layout Layout, timeline uint32, start pglogrepl.LSN, histories map[uint32][]byte) (*Log, error) {
	fsys := options.FS
	if err := fsys.MakeDir(walDir); err != nil {
		return nil, err
	}
	if err := fsys.MakeDir(sumsDir); err != nil {
		return nil, err
	}
	c, err := catalog{Layout: layout}.withHistories(fsys, histories)
	if err != nil {
		return nil, err
	}
	start = layout.SegmentStart(start)
	first := mark{Timeline: timeline, NewestTimeline: timeline, LSN: start, Anchor: start, Oldest: start, Sealed: start, Opening: true}
	if err := createMark(fsys, first); err != nil {
		return nil, err
	}
	// The catalog comes last: it says that there is a log.
	if err := disk.WriteRecord(fsys, catalogName, c); err != nil {
		return nil, err
	}
	return Open(options)
}

func createMark(fsys disk.FS, m mark) error {
	sector, err := disk.EncodeRecord(m, sectorSize)
	if err != nil {
		return err
	}
	return disk.WriteFile(fsys, markName, sector)
}

// Open recovers the log in a directory, or returns ErrEmpty.
func Open(options Options) (*Log, error) {
	options = options.withDefaults()
	if empty, err := isEmpty(options.FS); err != nil {
		return nil, err
	} else if empty {
		return nil, ErrEmpty
	}
	ring, err := newRing(options.Memory)
	if err != nil {
		return nil, err
	}
	l := &Log{
		options: options, fs: options.FS, ring: ring,
		readers: map[*Reader]struct{}{}, damage: map[string]string{}, failed: make(chan struct{}),
		wantMark: make(chan struct{}, 1), wantTend: make(chan struct{}, 1),
	}
	l.checker.log, l.checker.who = l, iostat.Writer
	l.survey.source.log, l.survey.source.who = l, iostat.Mark
	if err := l.open(); err != nil {
		l.release()
		return nil, err
	}
	return l, nil
}

// ReadLayout returns the layout of the log in a directory, or ErrEmpty if it has
// no catalog. Unlike Open it changes nothing, so it needs no lock.
func ReadLayout(fsys FS) (Layout, error) {
	file, err := fsys.Open(catalogName, disk.Read)
	if errors.Is(err, fs.ErrNotExist) {
		return Layout{}, ErrEmpty
	}
	if err != nil {
		return Layout{}, err
	}
	file.Close()
	var c catalog
	if err := disk.ReadRecord(fsys, catalogName, &c); err != nil {
		return Layout{}, err
	}
	return c.Layout, nil
}

// isEmpty tells a new directory from one that has lost its catalog.
func isEmpty(fsys disk.FS) (bool, error) {
	top, err := fsys.List(".")
	if err != nil || slices.Contains(top, catalogName) {
		return false, err
	}
	names, err := fsys.List(walDir)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return !slices.ContainsFunc(names, func(name string) bool {
		return wal.IsSegmentName(strings.TrimSuffix(name, wal.PartialSuffix))
	}), err
}

func (l *Log) open() (err error) {
	var m mark
	if err := disk.ReadRecord(l.fs, catalogName, &l.catalog); err != nil {
		return err
	}
	if err := disk.ReadRecord(l.fs, markName, &m); err != nil {
		return err
	}
	l.layout = l.catalog.Layout
	l.pos.layout = l.layout
	if err := checkStored(l.layout, m); err != nil {
		return disk.Damaged(l.fs, markName, "%v", err)
	}
	if l.markFile, err = l.fs.Open(markName, disk.Write); err != nil {
		return err
	}
	// After a crash of the process, what was just read may be in the page cache alone.
	if err := l.fs.SyncDir("."); err != nil {
		return err
	}
	if err := l.fs.SyncDir(walDir); err != nil {
		return err
	}
	if err := l.storeMark(m); err != nil {
		return err
	}
	if err := l.recover(); err != nil {
		return err
	}
	if l.options.DirectIO { // a refusal is better heard now than at the first commit
		if _, err := l.segmentAt(l.pos.received); !disk.IsFull(err) {
			return err
		}
	}
	return nil
}

// checkStored refuses values that pass their checksums and still cannot be.
func checkStored(layout wal.Layout, m mark) error {
	const maxPosition = 1 << 62
	segment, page := layout.SegmentSize, layout.PageSize
	switch {
	case page < 64 || page&(page-1) != 0 || segment&(segment-1) != 0 || segment < 4*page || segment > 1<<30 || page > 64<<10:
		return fmt.Errorf("the catalog's segment size %d and page size %d are impossible", segment, page)
	case m.Timeline == 0, m.LSN > maxPosition, m.Oldest > min(m.Sealed, m.Anchor), m.Sealed > m.LSN, m.Anchor > m.LSN+lsn(page),
		layout.Offset(m.Oldest) != 0, layout.Offset(m.Sealed) != 0:
		return errors.New("its positions are out of order")
	}
	return nil
}
