package follow

import (
	"context"
	"fmt"

	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// createLog starts the log of a new proxy, and its slot upstream.
func (f *Follower) createLog(
	ctx context.Context, conn *pgclient.Conn, upstream lineage.Candidate, layout wal.Layout,
) (*store.Log, error) {
	file := f.settings.Get()
	restart, err := conn.SlotPosition(ctx, file.Upstream.Slot)
	if err != nil {
		return nil, err
	}
	var timeline uint32
	var start wal.LSN
	if f.store.FormerDirectory() == "" {
		timeline, start, err = startingPoint(upstream.Identity, restart, file.Upstream.StartLSN)
	} else {
		timeline = upstream.History.Timeline
		start, err = restartingPoint(ctx, conn, upstream, layout, restart)
	}
	if err != nil {
		return nil, err
	}
	if restart == 0 {
		if err := f.createSlot(ctx, conn); err != nil {
			return nil, err
		}
	}
	histories, err := conn.HistoryFiles(ctx, 1, timeline)
	if err != nil {
		return nil, err
	}
	if err := f.slots.CreateFile(); err != nil {
		return nil, err
	}
	f.learner.created()
	return f.store.CreateWith(f.store.Former(upstream.SystemID).Bequest(upstream), layout, timeline, start, histories)
}

// restartingPoint is where a log begins in place of one that was set aside: where the upstream's slot
// says, if that WAL is still there, but on the upstream's own timeline. upstream.start_lsn was for the first log.
func restartingPoint(
	ctx context.Context, conn *pgclient.Conn, upstream lineage.Candidate, layout wal.Layout, slot wal.LSN,
) (wal.LSN, error) {
	start := layout.SegmentStart(max(slot, upstream.History.Begins()))
	if slot == 0 || start >= upstream.Flushed {
		return upstream.Flushed, nil
	}
	sum, err := conn.Digest(ctx, upstream.History.Timeline, wal.Range{From: start, To: start + 1})
	if sum == "" {
		return upstream.Flushed, err
	}
	return start, nil
}

// startingPoint is where a new log begins: where the upstream's slot says, else
// where the config says, else at the upstream's end.
func startingPoint(id pgclient.Identity, slot, configured wal.LSN) (timeline uint32, at wal.LSN, err error) {
	switch {
	case slot != 0:
		at = min(slot, id.Flushed)
	case configured > id.Flushed:
		return 0, 0, fmt.Errorf("upstream.start_lsn %s is ahead of the upstream's WAL, which ends at %s",
			configured, id.Flushed)
	case configured != 0:
		at = configured
	default:
		at = id.Flushed
	}
	return id.History.TimelineAt(at), at, nil
}
