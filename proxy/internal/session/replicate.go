package session

import (
	"cmp"
	"context"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
)

// startReplication streams until the client or the timeline ends it, and then
// answers as a walsender does.
func (s *session) startReplication(ctx context.Context, command protocol.Command) error {
	history := s.log.History()
	request := fanout.Request{
		Conn:     s.conn,
		Logger:   s.logger,
		Log:      s.log,
		Timeline: cmp.Or(command.Timeline, history.Timeline),
		Start:    command.Start,
		Timeout:  s.timeout,
	}
	if command.Name != "" {
		claim, err := s.claimSlot(command.Name)
		if err != nil {
			return err
		}
		defer claim.Close()
		request.Slot = claim
	}
	hasWAL, err := checkStart(history, request.Timeline, request.Start)
	if err != nil {
		return err
	}
	if s.backupStarts.has(request.Start) {
		older := &fetch{session: s, timeline: request.Timeline}
		request.CloseOlder = older.close
		request.ReadOlder = func(p []byte, at wal.LSN) bool { return older.read(ctx, p, at) }
	}
	if hasWAL {
		if err := s.Clients.Serve(ctx, request); err != nil {
			s.detours.note(s.asker(), request.Start, err)
			return err
		}
	}
	if err := s.sendNextTimeline(request.Timeline); err != nil {
		return err
	}
	return s.complete(string(protocol.StartReplication))
}

// checkStart refuses a start outside the history. One at the very end of a timeline has no WAL to stream.
func checkStart(history wal.History, timeline uint32, start wal.LSN) (hasWAL bool, err error) {
	end, _, ended := history.End(timeline)
	switch {
	case timeline == history.Timeline:
		return true, nil
	case !ended:
		return false, pgserver.Errorf(pgerrcode.InternalError,
			"requested timeline %d is not in this server's history", timeline)
	case start > end:
		return false, pgserver.Errorf(pgerrcode.InternalError,
			"requested starting point %s on timeline %d is not in this server's history, which forked from it at %s",
			start, timeline, end)
	}
	return start < end, nil
}

// sendNextTimeline says what follows the timeline that was streamed, if it has ended by now.
func (s *session) sendNextTimeline(timeline uint32) error {
	const tag = "START_STREAMING"
	end, next, ended := s.log.History().End(timeline)
	if !ended {
		return s.complete(tag)
	}
	columns := []pgserver.Column{pgserver.Int8("next_tli"), pgserver.Text("next_tli_startpos")}
	return s.sendRow(tag, columns, next, end)
}
