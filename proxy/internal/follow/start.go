package follow

import (
	"context"
	"fmt"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// createLog starts the log of a new proxy, and its slot upstream.
func (f *Follower) createLog(
	ctx context.Context, conn *pgclient.Conn, id pgclient.Identity, layout wal.Layout,
) (*store.Log, error) {
	file := f.settings.Get()
	restart, err := conn.SlotPosition(ctx, file.Upstream.Slot)
	if err != nil {
		return nil, err
	}
	timeline, start, err := startingPoint(id, restart, file.Upstream.StartLSN)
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
	return f.store.Create(layout, timeline, start, histories)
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
