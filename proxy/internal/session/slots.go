package session

import (
	"context"
	"errors"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/slots"
)

func (s *session) createSlot(command protocol.Command) error {
	if err := s.addSlot(command); err != nil {
		return err
	}
	columns := []pgserver.Column{
		pgserver.Text("slot_name"), pgserver.Text("consistent_point"),
		pgserver.Text("snapshot_name"), pgserver.Text("output_plugin"),
	}
	return s.sendRow(protocol.CreateSlot, columns, command.Name, wal.LSN(0), nil, nil)
}

func (s *session) addSlot(command protocol.Command) error {
	var restart wal.LSN
	if command.ReserveWAL {
		restart = s.log.Layout().SegmentStart(s.log.State().Confirmed)
	}
	if command.Temporary {
		return s.Slots.AddTemporary(command.Name, restart, s.conn.ID)
	}
	if err := s.Slots.Add(command.Name, restart); err != nil {
		return err
	}
	s.logger.Info("created a replication slot", zap.String("slot", command.Name))
	return nil
}

// claimSlot takes the slot to stream from, which slots.auto_create may have to make first.
func (s *session) claimSlot(name string) (*slots.Claim, error) {
	if _, missing := s.Slots.Restart(name); missing != nil && s.Settings.Get().Slots.AutoCreate {
		if err := s.addSlot(protocol.Command{Name: name, ReserveWAL: true}); err != nil {
			return nil, err
		}
	}
	return s.Slots.Claim(name, s.conn.ID)
}

func (s *session) readSlot(name string) error {
	columns := []pgserver.Column{pgserver.Text("slot_type"), pgserver.Text("restart_lsn"), pgserver.Int8("restart_tli")}
	restart, missing := s.Slots.Restart(name)
	switch {
	case restart != 0:
		return s.sendRow(protocol.ReadSlot, columns, "physical", restart, s.log.History().TimelineAt(restart))
	// pg_receivewal asks first, and would give up on a slot that is about to be made for it.
	case missing == nil, s.Settings.Get().Slots.AutoCreate:
		return s.sendRow(protocol.ReadSlot, columns, "physical", nil, nil)
	}
	return s.sendRow(protocol.ReadSlot, columns, nil, nil, nil)
}

func (s *session) alterSlot(name string) error {
	if _, err := s.Slots.Restart(name); err != nil {
		return err
	}
	return pgserver.Errorf(pgerrcode.FeatureNotSupported,
		"cannot use ALTER_REPLICATION_SLOT with a physical replication slot")
}

func (s *session) dropSlot(ctx context.Context, command protocol.Command) error {
	for {
		freed, err := s.Slots.Drop(command.Name, s.conn.ID)
		if err == nil {
			s.logger.Info("dropped a replication slot", zap.String("slot", command.Name))
			return s.complete(string(protocol.DropSlot))
		}
		if freed == nil || !command.Wait {
			return hintAtLogicalSlots(err)
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// hintAtLogicalSlots keeps a missing slot from passing for a dropped one.
// Without a database, pg_recvlogical asks the proxy to drop a slot that is the upstream's.
func hintAtLogicalSlots(err error) error {
	var refusal *pgserver.Error
	if !errors.As(err, &refusal) || refusal.Code != pgerrcode.UndefinedObject {
		return err
	}
	return &pgserver.Error{
		Code:    refusal.Code,
		Message: refusal.Message,
		Hint:    "walproxy looked only at its own slots. To drop a logical slot, connect with its database.",
	}
}
