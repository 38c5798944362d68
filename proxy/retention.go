package proxy

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/archiving"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// slotSaveInterval bounds how far a crash sets slots back.
const slotSaveInterval = time.Second

// retentionBounds returns where buffer.keep_size would have the log begin, and
// the cap: the position below which buffer.max_size lets nothing be kept.
func retentionBounds(layout wal.Layout, end wal.LSN, limits config.Buffer) (keep, capped wal.LSN) {
	segment := wal.LSN(layout.SegmentSize)
	// The cap counts whole files: the segment being written and the one prepared after it.
	filesEnd := layout.NextSegment(end) + segment
	filesStart := filesEnd - min(filesEnd, wal.LSN(limits.MaxSize))
	capped = min(layout.SegmentStart(filesStart+segment-1), layout.SegmentStart(end))
	keep = end - min(end, wal.LSN(limits.KeepSize))
	return max(keep, capped), capped
}

// retention decides what WAL to keep, and looks after idle slots.
type retention struct {
	settings *settings.Live
	slots    *slots.Table
	archive  *archiving.Archive
	logger   *zap.Logger

	saved      time.Time
	cannotSave bool
}

// run works until ctx ends. It fails only when a flush has.
func (r *retention) run(ctx context.Context, log *store.Log) error {
	select { // the group may have made slots while this proxy was down
	case <-r.slots.Asked():
	case <-ctx.Done():
	}
	for backoff.Sleep(ctx, choreInterval) {
		if err := r.step(log); err != nil {
			return err
		}
	}
	return nil
}

func (r *retention) step(log *store.Log) error {
	if names := r.slots.ExpireXmins(); len(names) > 0 {
		r.logger.Warn("idle slots no longer hold back vacuum: slots.xmin_timeout has passed",
			zap.Strings("slots", names))
	}

	state := log.State()
	keep, capped := retentionBounds(log.Layout(), state.Received, r.settings.Get().Buffer)
	capped = min(capped, state.Sealed)
	invalidated := r.slots.InvalidateBelow(capped)
	for _, name := range invalidated {
		r.logger.Error("invalidated a replication slot: keeping its WAL would exceed buffer.max_size",
			zap.String("slot", name), zap.Stringer("oldest_lsn", capped))
	}
	if len(invalidated) > 0 || time.Since(r.saved) >= slotSaveInterval {
		if err := r.saveSlots(); err != nil {
			return err
		}
	}
	wanted := min(keep, log.Needed(), r.archive.Needed(log))
	r.slots.WithNeeded(max(capped, wanted), log.Forget)
	return nil
}

func (r *retention) saveSlots() error {
	r.saved = time.Now()
	err := r.slots.Save()
	if disk.IsFailedSync(err) {
		return err
	}
	if err != nil && !r.cannotSave {
		r.logger.Error("cannot store replication slots, so their WAL is kept", zap.Error(err))
	}
	r.cannotSave = err != nil
	return nil
}
