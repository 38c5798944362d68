package buffer

import (
	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
)

// Create starts a log at the segment that holds start, where Open found none.
// histories has the history files up to the timeline, by number.
func Create(
	options Options, layout Layout, timeline uint32, start pglogrepl.LSN, histories map[uint32][]byte,
) (*Log, error) {
	fsys := options.FS
	if err := format.MakeDirs(fsys); err != nil {
		return nil, err
	}
	c, err := format.Catalog{Layout: layout}.WithHistories(fsys, histories)
	if err != nil {
		return nil, err
	}
	start = layout.SegmentStart(start)
	standing := options.Inherited
	standing.NewestTimeline = max(standing.NewestTimeline, timeline)
	standing.Learning = options.Learner
	first := format.Mark{
		Timeline: timeline, Standing: standing,
		LSN: start, Anchor: start, Oldest: start, Sealed: start, Opening: true, OnlyFlushed: true,
	}
	if err := first.Create(fsys); err != nil {
		return nil, err
	}
	// The catalog comes last: it says that there is a log.
	if err := c.Store(fsys); err != nil {
		return nil, err
	}
	return Open(options)
}

// Open recovers the log in a directory, or returns ErrEmpty.
func Open(options Options) (*Log, error) {
	options = options.withDefaults()
	if err := requireLog(options.FS); err != nil {
		return nil, err
	}
	ring, err := newRing(options.Memory)
	if err != nil {
		return nil, err
	}
	l := &Log{
		options: options, fs: options.FS, ring: ring,
		readers: map[*Reader]struct{}{}, damage: map[string]string{}, failed: make(chan struct{}),
		wantMark: make(chan struct{}, 1), wantMaintenance: make(chan struct{}, 1),
	}
	l.writerReader = blockReader{log: l, who: iostat.Writer}
	l.checksummer.blocks = blockReader{log: l, who: iostat.Mark}
	if err := l.open(); err != nil {
		l.closeFiles()
		return nil, err
	}
	return l, nil
}

// ReadLayout returns the layout of the log in a directory, or ErrEmpty if it has
// no catalog. Unlike Open it changes nothing, so it needs no lock.
func ReadLayout(fsys FS) (Layout, error) {
	exists, err := disk.Exists(fsys, format.CatalogName)
	if err != nil {
		return Layout{}, err
	}
	if !exists {
		return Layout{}, ErrEmpty
	}
	var c format.Catalog
	if err := disk.ReadRecord(fsys, format.CatalogName, &c); err != nil {
		return Layout{}, err
	}
	return c.Layout, nil
}

// requireLog returns ErrEmpty for a directory that has none.
func requireLog(fsys FS) error {
	empty, err := format.IsEmpty(fsys)
	if err == nil && empty {
		return ErrEmpty
	}
	return err
}

func (l *Log) open() error {
	var m format.Mark
	if err := disk.ReadRecord(l.fs, format.CatalogName, &l.catalog); err != nil {
		return err
	}
	if err := disk.ReadRecord(l.fs, format.MarkName, &m); err != nil {
		return err
	}
	l.layout = l.catalog.Layout
	l.pos.layout = l.layout
	if err := m.Check(l.layout); err != nil {
		return disk.Damaged(l.fs, format.MarkName, "%v", err)
	}
	markFile, err := l.fs.Open(format.MarkName, disk.Write)
	if err != nil {
		return err
	}
	l.markFile = markFile
	// After a crash of the process, what was just read may be in the page cache alone.
	if err := l.fs.SyncDir("."); err != nil {
		return err
	}
	if err := l.fs.SyncDir(format.WALDir); err != nil {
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
