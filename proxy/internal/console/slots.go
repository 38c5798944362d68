package console

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// firstNormalXID is the lowest id that PostgreSQL gives a transaction in any epoch.
const firstNormalXID = 3

func (c *Console) createSlot(_ context.Context, arguments []string) (table, error) {
	name := arguments[0]
	at, err := optionalPosition(arguments[1:])
	if err != nil {
		return table{}, err
	}
	return c.editSlot(name, "created a replication slot", func(log *store.Log) error {
		return c.Slots.Create(log, name, at)
	})
}

func (c *Console) advanceSlot(_ context.Context, arguments []string) (table, error) {
	name := arguments[0]
	at, err := optionalPosition(arguments[1:])
	if err != nil {
		return table{}, err
	}
	return c.editSlot(name, "advanced a replication slot", func(log *store.Log) error {
		return c.Slots.Advance(log, name, at)
	})
}

func (c *Console) importSlot(_ context.Context, arguments []string) (table, error) {
	name := arguments[0]
	at, atErr := parsePosition(arguments[1])
	xmin, xminErr := parseXID(arguments[2])
	catalogXmin, catalogErr := parseXID(arguments[3])
	if err := cmp.Or(atErr, xminErr, catalogErr); err != nil {
		return table{}, err
	}
	return c.editSlot(name, "imported a replication slot", func(log *store.Log) error {
		return c.Slots.Import(log, name, at, slots.Xmins{Xmin: xmin, CatalogXmin: catalogXmin})
	})
}

func (c *Console) dropSlot(_ context.Context, arguments []string) (table, error) {
	name := arguments[0]
	if _, err := c.Slots.Drop(name, 0); err != nil {
		return table{}, err
	}
	c.Logger.Info("dropped a replication slot", zap.String("slot", name))
	return table{}, nil
}

func (c *Console) shareSlots(_ context.Context, log *store.Log, arguments []string) (table, error) {
	reply, err := c.Slots.Answer(log, arguments[0])
	if err != nil {
		return table{}, pgserver.Errorf(pgerrcode.InvalidParameterValue, "%v", err)
	}
	return oneRow(record{{"slots", reply}}), nil
}

// editSlot runs edit once the proxy is ready, logs that it is done, and returns the slot's row.
func (c *Console) editSlot(name, done string, edit func(*store.Log) error) (table, error) {
	if err := c.Ready(); err != nil {
		return table{}, pgserver.Errorf(pgerrcode.CannotConnectNow, "%v", err)
	}
	log, err := c.Store.Log()
	if err != nil {
		return table{}, err
	}
	if err := edit(log); err != nil {
		return table{}, err
	}
	c.Logger.Info(done, zap.String("slot", name))
	edited := slices.DeleteFunc(c.Status().Slots, func(other status.Slot) bool { return other.Name != name })
	return tabulate(edited, describeSlot), nil
}

// optionalPosition is zero only if the position is left out.
func optionalPosition(arguments []string) (wal.LSN, error) {
	if len(arguments) == 0 {
		return 0, nil
	}
	at, err := parsePosition(arguments[0])
	if err == nil && at == 0 {
		return 0, pgserver.Errorf(pgerrcode.InvalidParameterValue, "0/0 is not a position in the WAL")
	}
	return at, err
}

func parseXID(text string) (uint64, error) {
	id, err := strconv.ParseUint(text, 10, 64)
	if err != nil || (id != 0 && uint32(id) < firstNormalXID) {
		return 0, pgserver.Errorf(pgerrcode.InvalidTextRepresentation,
			"%s is not a transaction id with its epoch, or 0", consoleproto.Quote(text))
	}
	return id, nil
}
