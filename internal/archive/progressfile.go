package archive

import (
	"errors"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/status"
)

const progressName = "archive-progress"

// progressFile keeps progress in the data directory.
type progressFile struct {
	dir    disk.Dir
	logger *zap.Logger
	start  lsn // archive.start_lsn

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

// view tries again if a fork comes between its two looks at the log.
func (f *progressFile) view(log *buffer.Log) view {
	for {
		state := log.State()
		history := log.History()
		if state.Timeline == history.Timeline {
			layout := log.Layout()
			start := layout.SegmentStart(f.start)
			return view{layout, history, state.Oldest, state.Sealed, state.Mark, state.Rewinds, start}
		}
	}
}

// update follows the log and counts jobs as done. Progress is stored before
// retention sees it, except on a full disk, which only retention can cure. It
// fails only when a flush has.
func (f *progressFile) update(log *buffer.Log, finished ...job) (progress, view, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	v := f.view(log)
	old := *f.current.Load()
	p := old.follow(v, time.Now().UTC())
	if last := len(p.Gaps) - 1; last >= 0 && isNewLoss(p.Gaps[last], old.Gaps) {
		f.logger.Error("the archive has a gap: WAL was removed before it was archived, "+
			"as at buffer.max_size; take a new base backup",
			zap.Stringer("from", p.Gaps[last].From), zap.Stringer("to", p.Gaps[last].To))
	}
	if p.Start != old.Start && p.Start != 0 {
		f.logger.Info("archive.start_lsn is in force: no earlier WAL is archived", zap.Stringer("segment", p.Start))
	}
	for _, j := range finished {
		p = p.done(v, j)
	}
	return p, v, f.save(p)
}

func isNewLoss(gap status.ArchiveGap, known gaps) bool {
	return gap.State == status.GapOpen &&
		!slices.ContainsFunc(known, func(k status.ArchiveGap) bool { return k.Time.Equal(gap.Time) })
}

// amend applies what was found out under an earlier progress, unless the log has started again since.
func (f *progressFile) amend(under progress, change func(progress) progress) (progress, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := *f.current.Load()
	if p.isOfSameLog(under) {
		p = change(p)
	}
	return p, f.save(p)
}

// save needs mu.
func (f *progressFile) save(p progress) error {
	if !f.unsaved && reflect.DeepEqual(p, *f.current.Load()) {
		return nil
	}
	err := disk.WriteRecord(f.dir, progressName, p)
	if disk.IsFailedSync(err) {
		return err
	}
	if err != nil && !f.unsaved {
		f.logger.Error("cannot store the archive's progress", zap.Error(err))
	}
	f.unsaved = err != nil
	f.current.Store(&p)
	return nil
}
