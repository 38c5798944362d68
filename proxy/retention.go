package proxy

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/archiving"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// slotSaveInterval bounds how far a crash sets slots back.
const slotSaveInterval = time.Second

const spaceWarningInterval = time.Minute

// The room that retention leaves free, for WAL that arrives while it works and for the archiver's copies.
const (
	headroomSegments = 4
	leastHeadroom    = 64 << 20
)

// mostOvershoot is how far a burst may take the log beyond its cap, or a quarter of the cap if that is less.
// With none, a log that rests at its cap would hold up the writer whenever pruning was a moment late.
const mostOvershoot = 32 << 20

// withinVolume lowers buffer.max_size to what fits in room: the log's files and the free space together.
func withinVolume(limits config.Buffer, layout wal.Layout, room int64) config.Buffer {
	headroom := min(max(headroomSegments*layout.SegmentSize, leastHeadroom), room/2)
	limits.MaxSize = min(limits.MaxSize, config.Size(room-headroom))
	return limits
}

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
	// space is that of the log's volume.
	space func() (free, total int64, err error)
	// grown tells of each new segment, since a burst can fill the headroom between two chores.
	grown event.Signal

	// stepMu is held for a step, which a writer may take too.
	stepMu        sync.Mutex
	saved, warned time.Time
	cannotSave    bool
}

func newRetention(
	live *settings.Live, dataDir *store.Store, table *slots.Table, archive *archiving.Archive,
) *retention {
	r := &retention{
		settings: live,
		slots:    table,
		archive:  archive,
		logger:   dataDir.Logger(),
		space:    dataDir.Dir.Space,
		grown:    event.NewSignal(),
	}
	dataDir.BeforeSegment(func(end wal.LSN) {
		log, _ := dataDir.Log() // which is about to be written to
		r.makeRoom(log, end)
	})
	var segment atomic.Uint64
	dataDir.OnConfirmation(func(end wal.LSN) {
		log, _ := dataDir.Log() // which has just confirmed
		start := uint64(log.Layout().SegmentStart(end))
		previous := segment.Swap(start)
		if previous != start {
			r.grown.Wake()
		}
	})
	return r
}

// run works until ctx ends. It fails only when a flush has.
func (r *retention) run(ctx context.Context, log *store.Log) error {
	select { // the group may have made slots while this proxy was down
	case <-r.slots.Asked():
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			return nil
		case <-r.grown:
		case <-time.After(choreInterval):
		}
		if err := r.step(log); err != nil {
			return err
		}
	}
	return nil
}

// makeRoom holds up a writer that has outrun retention. It drops errors: run and the
// log's own work meet the same ones, and report them.
func (r *retention) makeRoom(log *store.Log, end wal.LSN) {
	limits, _ := r.limits(log)
	limit := limits.MaxSize + min(mostOvershoot, limits.MaxSize/4)
	_ = log.MakeRoom(end, int64(limit), func() { _ = r.step(log) })
}

// limits returns the limits in force, and names what sets the cap.
func (r *retention) limits(log *store.Log) (limits config.Buffer, cause string) {
	configured := r.settings.Get().Buffer
	files := log.FileBytes() // first, so that a file which is pruned meanwhile does not count as neither
	free, total, err := r.space()
	if err == nil && total > 0 {
		limits = withinVolume(configured, log.Layout(), files+free)
		if limits.MaxSize < configured.MaxSize {
			return limits, "the free space of data_dir"
		}
	}
	return configured, "buffer.max_size"
}

func (r *retention) step(log *store.Log) error {
	r.stepMu.Lock()
	defer r.stepMu.Unlock()
	if names := r.slots.ExpireXmins(); len(names) > 0 {
		r.logger.Warn("idle slots no longer hold back vacuum: slots.xmin_timeout has passed",
			zap.Strings("slots", names))
	}

	state := log.State()
	limits, cause := r.limits(log)
	keep, capped := retentionBounds(log.Layout(), state.Received, limits)
	capped = min(capped, state.Sealed)
	invalidated := r.slots.InvalidateBelow(capped)
	for _, name := range invalidated {
		r.logger.Error("invalidated a replication slot: keeping its WAL would exceed "+cause,
			zap.String("slot", name), zap.Stringer("oldest_lsn", capped))
	}
	// In a burst, the stored position of a slot that keeps up can fall behind the cap.
	isHeldBack := false
	r.slots.WithNeeded(capped, func(needed wal.LSN) { isHeldBack = needed < capped })
	if isHeldBack || len(invalidated) > 0 || time.Since(r.saved) >= slotSaveInterval {
		if err := r.saveSlots(); err != nil {
			return err
		}
	}
	wanted := min(keep, log.Needed(), r.archive.Needed(log))
	if !r.knowsAllSlots() {
		wanted = 0
	}
	if capped > state.Oldest && limits != r.settings.Get().Buffer {
		r.warnOfSpace(limits.MaxSize)
	}
	r.slots.WithNeeded(max(capped, wanted), log.Forget)
	return nil
}

// knowsAllSlots is false until the group has been asked.
// Only WAL beyond the cap may go before, which no slot could keep.
func (r *retention) knowsAllSlots() bool {
	select {
	case <-r.slots.Asked():
		return true
	default:
		return false
	}
}

func (r *retention) warnOfSpace(fits config.Size) {
	if time.Since(r.warned) >= spaceWarningInterval {
		r.warned = time.Now()
		r.logger.Warn("removing the oldest WAL early, since the disk of data_dir is nearly full",
			zap.Int64("room_for_bytes", int64(fits)))
	}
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
