package proxy

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

func init() {
	consoleCommands = append(consoleCommands,
		consoleCommand{
			name: "CREATE SLOT", arguments: "name [lsn]", run: createSlotCommand,
			help: "Make a slot that keeps WAL from a position, or from the current segment",
		},
		consoleCommand{
			name: "ADVANCE SLOT", arguments: "name [lsn]", run: advanceSlotCommand,
			help: "Move an idle slot forward to a position, or to the end of confirmed WAL",
		},
		consoleCommand{
			name: "IMPORT SLOT", arguments: "name lsn xmin catalog_xmin", run: importSlotCommand,
			help: "Make a slot keep at least this WAL and these rows; 0/0 and 0 keep nothing",
		},
		consoleCommand{name: "DROP SLOT", arguments: "name", help: "Remove an idle slot", run: dropSlotCommand})
}

func createSlotCommand(_ context.Context, s *Server, arguments []string) (table, error) {
	at, err := optionalPosition(arguments)
	if err != nil {
		return table{}, err
	}
	return s.editSlot(arguments[0], "created a replication slot", func(slot *slot, exists bool, state buffer.State) error {
		switch {
		case exists:
			return errSlotExists(slot.Name)
		case at == 0:
			at = s.log.Load().Layout().SegmentStart(state.Confirmed)
		}
		return slot.keep(at, state)
	})
}

func advanceSlotCommand(_ context.Context, s *Server, arguments []string) (table, error) {
	at, err := optionalPosition(arguments)
	if err != nil {
		return table{}, err
	}
	return s.editSlot(arguments[0], "advanced a replication slot", func(slot *slot, exists bool, state buffer.State) error {
		if at == 0 || at > state.Confirmed {
			at = state.Confirmed
		}
		switch {
		case !exists:
			return errNoSlot(slot.Name)
		case slot.Restart == 0:
			return pgserver.Errorf("55000", "replication slot %q cannot be advanced: it has never reserved WAL, or has been invalidated", slot.Name)
		case at < slot.Restart:
			return pgserver.Errorf("55000", "cannot advance replication slot to %s, minimum is %s", at, slot.Restart)
		}
		slot.Restart = at
		return nil
	})
}

// importSlotCommand never makes a slot keep less, so it is safe to repeat, and
// safe if the name is some other client's.
func importSlotCommand(_ context.Context, s *Server, arguments []string) (table, error) {
	at, err := parsePosition(arguments[1])
	if err != nil {
		return table{}, err
	}
	var ids [2]uint64
	for i, text := range arguments[2:] {
		if ids[i], err = strconv.ParseUint(text, 10, 64); err != nil || (ids[i] != 0 && uint32(ids[i]) < firstNormalXID) {
			return table{}, pgserver.Errorf("22P02", "%s is not a transaction id with its epoch, or 0", consoleproto.Quote(text))
		}
	}
	return s.editSlot(arguments[0], "imported a replication slot", func(slot *slot, _ bool, state buffer.State) error {
		if older(ids[0], slot.Xmin) {
			slot.Xmin = ids[0]
		}
		if older(ids[1], slot.CatalogXmin) {
			slot.CatalogXmin = ids[1]
		}
		if !older(uint64(at), uint64(slot.Restart)) {
			return nil
		}
		return slot.keep(at, state)
	})
}

// firstNormalXID is the lowest id that PostgreSQL gives a transaction in any epoch.
const firstNormalXID = 3

func dropSlotCommand(_ context.Context, s *Server, arguments []string) (table, error) {
	if _, err := s.slots.drop(arguments[0], 0); err != nil {
		return table{}, err
	}
	s.feedback.refresh()
	s.logger.Info("dropped a replication slot", zap.String("slot", arguments[0]))
	return table{}, nil
}

// editSlot changes or makes an idle slot, and returns its row. Retention stands
// still during the change, so WAL that the state shows is there to be kept.
func (s *Server) editSlot(name, done string, change func(slot *slot, exists bool, state buffer.State) error) (table, error) {
	if err := s.ready(); err != nil {
		return table{}, pgserver.Errorf("57P03", "%v", err)
	}
	err := s.slots.edit(name, s.settings.Load().Slots.Max, func(slot *slot, exists bool) error {
		return change(slot, exists, s.log.Load().State())
	})
	s.feedback.refresh() // after a failure too, in case a hold was seen before it was undone
	if err != nil {
		return table{}, err
	}
	s.logger.Info(done, zap.String("slot", name))
	return slotRows(slices.DeleteFunc(s.status().Slots, func(other status.Slot) bool { return other.Name != name })), nil
}

// keep moves a slot to a position, or to the end of a log that has yet to reach it.
func (s *slot) keep(at lsn, state buffer.State) error {
	if at < state.Oldest {
		return &pgserver.Error{Code: "58P01", Message: fmt.Sprintf("slot %q needs WAL from %s, and this proxy's begins at %s", s.Name, at, state.Oldest)}
	}
	s.Restart, s.Invalidated = min(at, state.Confirmed), false
	return nil
}

// optionalPosition reads what follows a slot's name. It is zero only if left out.
func optionalPosition(arguments []string) (lsn, error) {
	if len(arguments) < 2 {
		return 0, nil
	}
	at, err := parsePosition(arguments[1])
	if err == nil && at == 0 {
		err = pgserver.Errorf("22023", "0/0 is not a position in the WAL")
	}
	return at, err
}

func parsePosition(text string) (lsn, error) {
	at, err := wal.ParseLSN(text)
	if err != nil {
		return 0, pgserver.Errorf("22P02", "%s is not a position such as 16/B374D848", consoleproto.Quote(text))
	}
	return at, nil
}
