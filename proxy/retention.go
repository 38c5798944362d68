package proxy

import (
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// slotSaveInterval bounds how far a crash sets slots back.
const slotSaveInterval = time.Second

// retentionBounds returns where buffer.keep_size would have the log begin, and
// the cap: the position below which buffer.max_size lets nothing be kept.
func retentionBounds(layout wal.Layout, end lsn, keepSize, maxSize int64) (keep, capped lsn) {
	// The cap counts whole files: the segment being written and the one prepared after it.
	filesEnd := layout.NextSegment(end) + lsn(layout.SegmentSize)
	capped = layout.SegmentStart(filesEnd - min(filesEnd, lsn(maxSize)) + lsn(layout.SegmentSize) - 1)
	capped = min(capped, layout.SegmentStart(end))
	return max(capped, end-min(end, lsn(keepSize))), capped
}

// retainer decides what WAL to keep, and looks after idle slots.
type retainer struct {
	*Server
	wal     *buffer.Log
	saved   time.Time
	failing bool
}

func (s *Server) newRetainer() *retainer { return &retainer{Server: s, wal: s.log.Load()} }

// step fails only when a flush has.
func (r *retainer) step() error {
	file, state := r.settings.Load(), r.wal.State()
	if names := r.slots.expireHolds(file.Slots.XminTimeout); len(names) > 0 {
		r.logger.Warn("idle slots no longer hold back vacuum: slots.xmin_timeout has passed", zap.Strings("slots", names))
		r.feedback.refresh()
	}

	keep, capped := retentionBounds(r.wal.Layout(), state.Received, int64(file.Buffer.KeepSize), int64(file.Buffer.MaxSize))
	capped = min(capped, state.Sealed)
	invalidated := r.slots.invalidateBelow(capped)
	for _, name := range invalidated {
		r.logger.Error("invalidated a replication slot: keeping its WAL would exceed buffer.max_size",
			zap.String("slot", name), zap.Stringer("oldest_lsn", capped))
		r.feedback.refresh()
	}
	if now := r.clock.Now(); len(invalidated) > 0 || now.Sub(r.saved) >= slotSaveInterval {
		r.saved = now
		if err := r.saveSlots(); err != nil {
			return err
		}
	}
	r.slots.withNeeded(max(capped, min(keep, r.wal.Needed(), r.archive.needed())), r.wal.Forget)
	return nil
}

func (r *retainer) saveSlots() error {
	err := r.slots.save()
	if disk.IsFailedSync(err) {
		return err
	}
	if err != nil && !r.failing {
		r.logger.Error("cannot store replication slots, so their WAL is kept", zap.Error(err))
	}
	r.failing = err != nil
	return nil
}

// invalidateBelow gives up on the slots that need WAL below a position, and returns their names.
func (t *slotTable) invalidateBelow(at lsn) (names []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.slots {
		if s.Restart != 0 && s.Restart < at {
			s.Restart, s.Invalidated, s.hold = 0, true, hold{}
			names = append(names, s.Name)
		}
	}
	return names
}

// withNeeded lowers a position to what any slot needs, now or after a crash,
// and calls use with it while no slot can move.
func (t *slotTable) withNeeded(needed lsn, use func(lsn)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	lower := func(s *slot) {
		if s.Restart != 0 {
			needed = min(needed, s.Restart)
		}
	}
	for _, s := range t.slots {
		lower(s)
	}
	for i := range t.stored {
		lower(&t.stored[i])
	}
	use(needed)
}
