package archive

import (
	"errors"
	"io/fs"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
)

const progressName = "archive-progress"

// progressFile keeps progress in the data directory.
type progressFile struct {
	dir    disk.Dir
	logger *zap.Logger

	current atomic.Pointer[progress]
	mu      sync.Mutex // held to change and store it
	unsaved bool
}

// load starts again from the oldest WAL for a new destination, or if the file is damaged.
func (f *progressFile) load(destination string) error {
	var stored progress
	err := disk.ReadRecord(f.dir, progressName, &stored)
	if disk.IsDamage(err) {
		if _, statErr := os.Stat(f.dir.Path(progressName)); !errors.Is(statErr, fs.ErrNotExist) {
			f.logger.Error("archiving starts again from the oldest WAL kept", zap.Error(err))
		}
	} else if err != nil {
		return err
	}
	if err != nil || stored.Destination != destination {
		stored = progress{Destination: destination}
	}
	f.current.Store(&stored)
	return nil
}

// viewOf tries again if a fork comes between its two looks at the log.
func viewOf(log *buffer.Log) view {
	for {
		state := log.State()
		history := log.History()
		if state.Timeline == history.Timeline {
			return view{log.Layout(), history, state.Oldest, state.Sealed, state.Mark, state.Rewinds}
		}
	}
}

// update follows the log and counts jobs as done. Progress is stored before
// retention sees it, except on a full disk, which only retention can cure. It
// fails only when a flush has.
func (f *progressFile) update(log *buffer.Log, finished ...job) (progress, view, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	v := viewOf(log)
	old := *f.current.Load()
	p := old.follow(v, time.Now().UTC())
	if !reflect.DeepEqual(p.Gaps, old.Gaps) {
		gap := p.Gaps[len(p.Gaps)-1]
		f.logger.Error("the archive has a gap: WAL was removed before it was archived, "+
			"as at buffer.max_size; take a new base backup",
			zap.Stringer("from", gap.From), zap.Stringer("to", gap.To))
	}
	for _, j := range finished {
		p = p.done(v, j)
	}
	if !f.unsaved && reflect.DeepEqual(p, old) {
		return p, v, nil
	}
	err := disk.WriteRecord(f.dir, progressName, p)
	if disk.IsFailedSync(err) {
		return old, v, err
	}
	if err != nil && !f.unsaved {
		f.logger.Error("cannot store the archive's progress", zap.Error(err))
	}
	f.unsaved = err != nil
	f.current.Store(&p)
	return p, v, nil
}
