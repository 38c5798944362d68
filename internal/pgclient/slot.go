package pgclient

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/pgversion"
	"github.com/walproxy/walproxy/internal/wal"
)

// Slot is what a server says of a physical slot.
type Slot struct {
	Exists bool
	// Restart is zero if it keeps no WAL.
	Restart wal.LSN
}

// ReadsSlots is false for PostgreSQL 14, which lacks READ_REPLICATION_SLOT.
func (c *Conn) ReadsSlots() bool { return c.Role() != "" || c.Version().ReadsSlots }

// Version is that of the server, or the nearest that is known.
func (c *Conn) Version() pgversion.Version {
	return pgversion.Named(c.ParameterStatus("server_version"))
}

// ReadSlot returns the zero Slot where the server is too old to say.
func (c *Conn) ReadSlot(ctx context.Context, slot string) (Slot, error) {
	if !c.ReadsSlots() {
		return Slot{}, nil
	}
	row, err := c.Row(ctx, fmt.Sprintf(`READ_REPLICATION_SLOT "%s"`, slot), 3)
	if err != nil {
		return Slot{}, err
	}
	if row[1] == nil {
		return Slot{Exists: row[0] != nil}, nil
	}
	restart, err := wal.ParseLSN(string(row[1]))
	return Slot{Exists: true, Restart: restart}, err
}

// SlotPosition returns a slot's restart position, or zero where the slot is
// missing, reserves nothing, or the server is too old to say.
func (c *Conn) SlotPosition(ctx context.Context, slot string) (wal.LSN, error) {
	found, err := c.ReadSlot(ctx, slot)
	return found.Restart, err
}

// CreateSlot makes a slot that reserves WAL at once, and reports false if it exists.
func (c *Conn) CreateSlot(ctx context.Context, slot string) (bool, error) {
	_, err := c.Row(ctx, fmt.Sprintf(`CREATE_REPLICATION_SLOT "%s" PHYSICAL RESERVE_WAL`, slot), 1)
	if HasCode(err, pgerrcode.DuplicateObject) {
		return false, nil
	}
	return err == nil, err
}

// DropSlot fails for a slot that is in use.
func (c *Conn) DropSlot(ctx context.Context, slot string) error {
	command := fmt.Sprintf(`DROP_REPLICATION_SLOT "%s"`, slot)
	if err := c.Exec(ctx, command).Close(); err != nil {
		return fmt.Errorf("%s: %w", command, err)
	}
	return nil
}

// IsSlotInvalidated reports PostgreSQL 18's refusal to stream through a slot. A logical slot
// under that name gets the same SQLSTATE, and the message may be in any language.
func IsSlotInvalidated(err error) bool {
	var refusal *pgconn.PgError
	return errors.As(err, &refusal) && refusal.Code == pgerrcode.ObjectNotInPrerequisiteState &&
		refusal.Routine == "ReplicationSlotAcquire"
}
