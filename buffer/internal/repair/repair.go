// Package repair mends the files of a log that is not open. It works on files
// alone, since Open may refuse them, and takes them in the order in which each
// explains the next: catalog, mark, histories, segments. Every file is set aside
// before it is changed or removed.
//
// Its tests are those of buffer.Repair, which also runs recovery.
package repair

import (
	"errors"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

type lsn = wal.LSN

// Options are buffer.RepairOptions, with every field set, and buffer.Options.Learner.
type Options struct {
	Aside        *disk.Aside
	Report       func(damage error, outcome string)
	FetchHistory func(timeline uint32) []byte
	// Learner makes a learner of a log whose mark is lost, and with it its promises.
	Learner bool
}

// ErrNothingLeft means that no file tells which log this was.
var ErrNothingLeft = errors.New("no WAL is left to rebuild it from")

// repair is what is known so far about the log being mended.
type repair struct {
	Options
	fs      disk.FS
	catalog format.Catalog
	layout  wal.Layout
	history wal.History
	// unserved are the damaged stretches of sealed WAL, in order.
	unserved []stretch
}

// Mend mends what would stop Open. It returns a view of fsys in which to run
// recovery, which sets aside the WAL that recovery drops. After ErrNothingLeft,
// all of the log has been set aside.
func Mend(fsys disk.FS, options Options) (disk.FS, error) {
	r := &repair{Options: options, fs: fsys}
	err := r.mend()
	if errors.Is(err, ErrNothingLeft) {
		if err := r.setAllAside(); err != nil {
			return nil, err
		}
	}
	if err != nil {
		return nil, err
	}
	return keepingFS{fsys, r}, nil
}

func (r *repair) mend() error {
	if err := format.MakeDirs(r.fs); err != nil {
		return err
	}
	if err := r.fs.SyncDir("."); err != nil {
		return err
	}
	if err := r.mendCatalog(); err != nil {
		return err
	}
	m, damage, err := r.readMark()
	if err != nil {
		return err
	}
	if err := r.mendHistories(m.Timeline); err != nil {
		return err
	}
	r.history, err = r.catalog.History(r.fs, m.Timeline)
	if err != nil {
		return err
	}
	return r.mendLog(m, damage)
}

// setAllAside empties the directory. The catalog goes last: it says that there is a log.
func (r *repair) setAllAside() error {
	for _, dir := range []string{format.SumsDir, format.WALDir} {
		names, err := r.fs.List(dir)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := r.Aside.Move(dir + "/" + name); err != nil {
				return err
			}
		}
	}
	if err := r.Aside.Move(format.MarkName); err != nil {
		return err
	}
	return r.Aside.Move(format.CatalogName)
}

// replace keeps a file, then has write put another in its place.
func (r *repair) replace(name string, write func() error) error {
	if err := r.Aside.Copy(name); err != nil {
		return err
	}
	return write()
}

// damageIn tells damage, which a repair deals with, from errors that end it.
func damageIn(err error) (damage, other error) {
	if disk.IsDamage(err) {
		return err, nil
	}
	return nil, err
}
