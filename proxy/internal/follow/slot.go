package follow

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// startStream streams through the proxy's slot upstream, which it makes or replaces if it must.
func (f *Follower) startStream(
	ctx context.Context, conn *pgclient.Conn, at wal.LSN, timeline uint32,
) (*pgclient.Stream, error) {
	file := f.settings.Get()
	ctx, cancel := context.WithTimeout(ctx, file.Upstream.Timeout)
	defer cancel()
	if err := f.replaceEmptySlot(ctx, conn); err != nil {
		return nil, fmt.Errorf("%s: %w", conn.Host, err)
	}
	stream, err := conn.Start(ctx, file.Upstream.Slot, at, timeline)
	var mend func(context.Context, *pgclient.Conn) error
	switch {
	case pgclient.HasCode(err, pgerrcode.UndefinedObject): // no slot, as on a standby just promoted
		mend = f.createSlot
	case pgclient.IsSlotInvalidated(err):
		mend = f.replaceSlot
	}
	if mend != nil {
		err = mend(ctx, conn)
		if err == nil {
			stream, err = conn.Start(ctx, file.Upstream.Slot, at, timeline)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot stream from %s at %s: %w", conn.Host, at, err)
	}
	return stream, nil
}

func (f *Follower) createSlot(ctx context.Context, conn *pgclient.Conn) error {
	slot := f.settings.Get().Upstream.Slot
	created, err := conn.CreateSlot(ctx, slot)
	if created {
		f.logger.Info("created the upstream slot", zap.String("slot", slot), zap.Stringer("host", conn.Host))
	}
	return err
}

// replaceEmptySlot is for PostgreSQL 16 and 17, which stream
// through a slot that has lost its WAL, though it never keeps any again.
func (f *Follower) replaceEmptySlot(ctx context.Context, conn *pgclient.Conn) error {
	slot, err := conn.ReadSlot(ctx, f.settings.Get().Upstream.Slot)
	if err != nil || !slot.Exists || slot.Restart != 0 {
		return err
	}
	return f.replaceSlot(ctx, conn)
}

// replaceSlot loses nothing, since the slot keeps nothing.
func (f *Follower) replaceSlot(ctx context.Context, conn *pgclient.Conn) error {
	slot := f.settings.Get().Upstream.Slot
	f.logger.Warn("replacing the upstream slot, which keeps no WAL: it was invalidated, or never reserved any",
		zap.String("slot", slot), zap.Stringer("host", conn.Host))
	if err := conn.DropSlot(ctx, slot); err != nil {
		return err
	}
	return f.createSlot(ctx, conn)
}
