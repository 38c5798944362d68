package session

import (
	"context"
	"errors"
	"io/fs"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/pgversion"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

func (s *session) run(ctx context.Context, command protocol.Command, text string) error {
	switch command.Verb {
	case protocol.IdentifySystem:
		return s.identifySystem()
	case protocol.Show:
		return s.show(ctx, command.Name)
	case protocol.TimelineHistory:
		return s.timelineHistory(command.Timeline)
	case protocol.StartReplication:
		return s.startReplication(ctx, command)
	case protocol.CreateSlot:
		return s.createSlot(command)
	case protocol.ReadSlot:
		return s.readSlot(command.Name)
	case protocol.DropSlot:
		return s.dropSlot(ctx, command)
	case protocol.AlterSlot:
		return s.alterSlot(command.Name)
	default:
		return s.relay.run(ctx, s.log, text)
	}
}

func (s *session) sendRow(verb protocol.Verb, columns []pgserver.Column, values ...any) error {
	return pgserver.SendFailed(s.conn.SendRows(columns, [][]any{values}, string(verb)))
}

func (s *session) complete(tag string) error {
	return pgserver.SendFailed(s.conn.Send(&pgproto3.CommandComplete{CommandTag: []byte(tag)}))
}

func (s *session) identifySystem() error {
	timeline := pgserver.Int8("timeline")
	if !pgversion.Named(s.Store.Cluster().ServerVersion()).WideTimeline {
		timeline = pgserver.Int4("timeline")
	}
	state := s.log.State()
	end := state.Confirmed
	if s.isGranted() {
		end = max(end, state.Released)
	}
	columns := []pgserver.Column{pgserver.Text("systemid"), timeline, pgserver.Text("xlogpos"), pgserver.Text("dbname")}
	return s.sendRow(protocol.IdentifySystem, columns, s.log.Layout().SystemID, state.Timeline, end, nil)
}

func (s *session) timelineHistory(timeline uint32) error {
	name := wal.HistoryName(timeline)
	content, err := s.log.HistoryFile(timeline)
	if errors.Is(err, fs.ErrNotExist) {
		return pgserver.Errorf(pgerrcode.UndefinedFile,
			`could not open file "pg_wal/%s": No such file or directory`, name)
	}
	if err != nil {
		return store.ClientError(err)
	}
	columns := []pgserver.Column{pgserver.Text("filename"), pgserver.Text("content")}
	return s.sendRow(protocol.TimelineHistory, columns, name, content)
}
