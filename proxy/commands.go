package proxy

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

func (c *session) run(ctx context.Context, command protocol.Command, text string) error {
	switch command.Verb {
	case protocol.IdentifySystem:
		return c.identifySystem()
	case protocol.Show:
		return c.show(command.Name)
	case protocol.TimelineHistory:
		return c.timelineHistory(command.Timeline)
	case protocol.StartReplication:
		return c.startReplication(ctx, command)
	case protocol.CreateSlot:
		return c.createSlot(command)
	case protocol.ReadSlot:
		return c.readSlot(command.Name)
	case protocol.DropSlot:
		return c.dropSlot(ctx, command)
	case protocol.AlterSlot:
		if _, exists := c.slots.get(command.Name); !exists {
			return errNoSlot(command.Name)
		}
		return pgserver.Errorf("0A000", "cannot use ALTER_REPLICATION_SLOT with a physical replication slot")
	default:
		return c.relayCommand(ctx, text)
	}
}

func (c *session) sendRow(verb protocol.Verb, columns []pgserver.Column, values ...any) error {
	return sendFailed(c.conn.SendRows(columns, [][]any{values}, string(verb)))
}

func (c *session) identifySystem() error {
	timeline := pgserver.Int8("timeline")
	if c.cluster.Load().Settings["server_version_num"] < "160000" {
		timeline = pgserver.Int4("timeline")
	}
	state := c.wal.State()
	end := state.Confirmed
	if c.release.names(c.conn.ApplicationName()) {
		end = max(end, state.Released)
	}
	return c.sendRow(protocol.IdentifySystem,
		[]pgserver.Column{pgserver.Text("systemid"), timeline, pgserver.Text("xlogpos"), pgserver.Text("dbname")},
		c.wal.Layout().SystemID, state.Timeline, end, nil)
}

func (c *session) show(name string) error {
	readOnly := map[string]string{"transaction_read_only": c.parameters["default_transaction_read_only"]}
	for _, settings := range []map[string]string{c.cluster.Load().Settings, c.parameters, readOnly} {
		for known, value := range settings {
			if strings.EqualFold(known, name) {
				return c.sendRow(protocol.Show, []pgserver.Column{pgserver.Text(known)}, value)
			}
		}
	}
	return pgserver.Errorf("42704", "unrecognized configuration parameter %q", name)
}

func (c *session) timelineHistory(timeline uint32) error {
	name := wal.HistoryName(timeline)
	content, err := c.wal.HistoryFile(timeline)
	if errors.Is(err, fs.ErrNotExist) {
		return pgserver.Errorf("58P01", `could not open file "pg_wal/%s": No such file or directory`, name)
	}
	if err != nil {
		return storeError(err)
	}
	return c.sendRow(protocol.TimelineHistory, []pgserver.Column{pgserver.Text("filename"), pgserver.Text("content")}, name, content)
}

// storeError gives a failure to read the store its SQLSTATE.
func storeError(err error) error {
	if disk.IsDamage(err) {
		return pgserver.Errorf("XX001", "%v", err)
	}
	return pgserver.Errorf("58030", "%v", err)
}

func (c *session) createSlot(command protocol.Command) error {
	if err := c.addSlot(command); err != nil {
		return err
	}
	return c.sendRow(protocol.CreateSlot, []pgserver.Column{
		pgserver.Text("slot_name"), pgserver.Text("consistent_point"), pgserver.Text("snapshot_name"), pgserver.Text("output_plugin"),
	}, command.Name, lsn(0), nil, nil)
}

func (c *session) addSlot(command protocol.Command) error {
	s := slot{Name: command.Name, temporary: command.Temporary}
	if s.temporary {
		s.owner = c.conn.ID
	}
	if command.ReserveWAL {
		s.Restart = c.wal.Layout().SegmentStart(c.wal.State().Confirmed)
	}
	err := c.slots.add(s, c.settings.Load().Slots.Max)
	if err == nil && !s.temporary {
		c.clientLog.Info("created a replication slot", zap.String("slot", s.Name))
	}
	return err
}

func (c *session) readSlot(name string) error {
	values := make([]any, 3)
	if s, exists := c.slots.get(name); exists {
		if values[0] = "physical"; s.Restart != 0 {
			values[1], values[2] = s.Restart, c.wal.History().TimelineAt(s.Restart)
		}
	} else if c.settings.Load().Slots.AutoCreate { // pg_receivewal asks first, and gives up on a missing slot
		values[0] = "physical"
	}
	return c.sendRow(protocol.ReadSlot,
		[]pgserver.Column{pgserver.Text("slot_type"), pgserver.Text("restart_lsn"), pgserver.Int8("restart_tli")}, values...)
}

func (c *session) dropSlot(ctx context.Context, command protocol.Command) error {
	for {
		freed, err := c.slots.drop(command.Name, c.conn.ID)
		if err == nil {
			c.feedback.refresh()
			c.clientLog.Info("dropped a replication slot", zap.String("slot", command.Name))
			return sendFailed(c.conn.Send(&pgproto3.CommandComplete{CommandTag: []byte(protocol.DropSlot)}))
		}
		if freed == nil || !command.Wait {
			return err
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
