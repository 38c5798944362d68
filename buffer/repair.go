package buffer

import (
	"errors"
	"fmt"
	"io/fs"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// RepairOptions connect Repair with its caller.
type RepairOptions struct {
	// Aside receives every file before it is changed or removed. The default
	// keeps them in set-aside/repair-N.
	Aside *Aside
	// Report learns of each damaged file, and what came of it. The default logs both.
	Report func(damage error, outcome string)
	// FetchHistory returns another copy of a history file, or nil. The default has none.
	FetchHistory func(timeline uint32) []byte
}

func (with RepairOptions) withDefaults(options Options) RepairOptions {
	if with.Aside == nil {
		with.Aside = disk.NewAside(options.FS, asideDir, "repair")
	}
	if with.Report == nil {
		with.Report = func(damage error, outcome string) {
			options.Logger.Warn("found damage", zap.Error(damage), zap.String("outcome", outcome))
		}
	}
	if with.FetchHistory == nil {
		with.FetchHistory = func(uint32) []byte { return nil }
	}
	return with
}

// repair works on files alone, since Open may refuse them.
type repair struct {
	RepairOptions
	fs      disk.FS
	catalog catalog
	layout  wal.Layout
	history wal.History
	// unserved are the damaged stretches of sealed WAL, in order.
	unserved []stretch
}

// errNothingLeft means that no file tells which log this was.
var errNothingLeft = errors.New("no WAL is left to rebuild it from")

// Repair checks every file of a log that is not open, and mends what would stop
// Open. It deletes nothing, and each step is atomic, so it may be interrupted
// and repeated. It returns the log's state, or ErrEmpty if there is none.
func Repair(options Options, with RepairOptions) (State, error) {
	options = options.withDefaults()
	with = with.withDefaults(options)
	if empty, err := isEmpty(options.FS); err != nil {
		return State{}, err
	} else if empty {
		return State{}, ErrEmpty
	}
	r := &repair{RepairOptions: with, fs: options.FS}
	if err := r.mend(); errors.Is(err, errNothingLeft) {
		return State{}, r.startOver()
	} else if err != nil {
		return State{}, err
	}
	// Recovery erases and removes, so it runs here first, where that can be kept.
	options.FS, options.DirectIO = keepingFS{r.fs, r}, false
	log, err := Open(options)
	if err != nil {
		return State{}, fmt.Errorf("the log still does not open: %w", err)
	}
	return log.State(), log.Close()
}

func (r *repair) mend() error {
	if err := r.fs.MakeDir(walDir); err != nil {
		return err
	}
	if err := r.fs.MakeDir(sumsDir); err != nil {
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
	if r.history, err = r.catalog.history(r.fs, m.Timeline); err != nil {
		return err
	}
	return r.mendLog(m, damage)
}

// startOver empties the directory. The catalog goes last: it says that there is a log.
func (r *repair) startOver() error {
	for _, dir := range []string{sumsDir, walDir} {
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
	if err := r.Aside.Move(markName); err != nil {
		return err
	}
	if err := r.Aside.Move(catalogName); err != nil {
		return err
	}
	return ErrEmpty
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

func (r *repair) exists(name string) (bool, error) {
	file, err := r.fs.Open(name, disk.Read)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, file.Close()
}
