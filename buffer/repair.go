package buffer

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/buffer/internal/repair"
)

// RepairOptions connect Repair with its caller. None need be set.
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
		with.Aside = NewAside(options.FS, format.AsideDir, "repair")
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

// Repair checks every file of a log that is not open, and mends what would stop
// Open. It deletes nothing, and each step is atomic, so it may be interrupted
// and repeated. It returns the log's state, or ErrEmpty if there is none.
func Repair(options Options, with RepairOptions) (State, error) {
	options = options.withDefaults()
	if err := requireLog(options.FS); err != nil {
		return State{}, err
	}
	with = with.withDefaults(options)
	keeping, err := repair.Mend(options.FS, repair.Options{
		Aside: with.Aside, Report: with.Report, FetchHistory: with.FetchHistory, Learner: options.Learner,
	})
	if errors.Is(err, repair.ErrNothingLeft) {
		return State{}, ErrEmpty
	}
	if err != nil {
		return State{}, err
	}
	// Recovery erases and removes, so it runs here first, where that can be kept.
	options.FS = keeping
	options.DirectIO = false
	log, err := Open(options)
	if err != nil {
		return State{}, fmt.Errorf("the log still does not open: %w", err)
	}
	state := log.State()
	return state, log.Close()
}
