package proxy

import (
	"context"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/protocol"
)

// startReplication streams until the client or the timeline ends it, and then
// answers as a walsender does.
func (c *session) startReplication(ctx context.Context, command protocol.Command) error {
	var held *slot
	if command.Name != "" {
		var err error
		if held, err = c.acquireSlot(command.Name); err != nil {
			return err
		}
		defer c.slots.release(held)
	}
	history := c.wal.History()
	if command.Timeline == 0 {
		command.Timeline = history.Timeline
	}
	end, _, ended := history.End(command.Timeline)
	switch {
	case !ended && command.Timeline != history.Timeline:
		return pgserver.Errorf("XX000", "requested timeline %d is not in this server's history", command.Timeline)
	case ended && command.Start > end:
		return pgserver.Errorf("XX000", "requested starting point %s on timeline %d is not in this server's history, which forked from it at %s",
			command.Start, command.Timeline, end)
	case !ended || command.Start < end:
		if err := c.stream(ctx, command, held); err != nil {
			return err
		}
	}

	var err error
	if end, next, ended := c.wal.History().End(command.Timeline); ended {
		columns := []pgserver.Column{pgserver.Int8("next_tli"), pgserver.Text("next_tli_startpos")}
		err = c.conn.SendRows(columns, [][]any{{next, end}}, "START_STREAMING")
	} else {
		err = c.conn.Send(&pgproto3.CommandComplete{CommandTag: []byte("START_STREAMING")})
	}
	return sendFailed(errors.Join(err, c.conn.Send(&pgproto3.CommandComplete{CommandTag: []byte(protocol.StartReplication)})))
}

func (c *session) acquireSlot(name string) (*slot, error) {
	if _, exists := c.slots.get(name); !exists && c.settings.Load().Slots.AutoCreate {
		if err := c.addSlot(protocol.Command{Name: name, ReserveWAL: true}); err != nil {
			return nil, err
		}
	}
	return c.slots.acquire(name, c.conn.ID)
}

// earlyWindow is how much early WAL the client has opted in to.
func (c *session) earlyWindow() int64 {
	window, _ := strconv.ParseInt(c.conn.Params[protocol.ParamWindow], 10, 32) // none, for a stock client
	return max(0, window)
}

// stream runs the copy: this goroutine sends, and another takes the client's replies.
func (c *session) stream(ctx context.Context, command protocol.Command, held *slot) error {
	reader := c.wal.NewReader(buffer.ReaderOptions{Timeline: command.Timeline, Start: command.Start, Window: c.earlyWindow(), Who: iostat.Client})
	defer reader.Close()
	if err := c.conn.Send(&pgproto3.CopyBothResponse{}); err != nil {
		return sendFailed(err)
	}
	s := newStream(c, command, held, reader)
	c.clientLog.Info("a client started streaming",
		zap.Stringer("from", command.Start), zap.Uint32("timeline", command.Timeline), zap.String("slot", command.Name))
	c.streams.add(s)
	defer c.streams.remove(s)
	defer context.AfterFunc(ctx, func() { s.stop(context.Cause(ctx)) })()

	listening := make(chan struct{})
	go func() {
		defer close(listening)
		if err := s.listen(); !errors.Is(err, os.ErrDeadlineExceeded) {
			s.stop(err)
		}
	}()
	err := s.send()
	interruptReceive(c.conn)
	<-listening
	if resetErr := c.conn.NetConn().SetReadDeadline(time.Time{}); err == nil {
		err = sendFailed(resetErr)
	}
	if errors.As(err, new(hangUp)) {
		c.clientLog.Info("a client stopped streaming", zap.Stringer("sent_lsn", s.sentEnd()), zap.NamedError("reason", err))
	}
	return err
}
