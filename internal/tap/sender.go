package tap

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

// proxyTimeout drops a proxy that has fallen silent. A live one speaks every second or so.
const proxyTimeout = 30 * time.Second

var errSilent = errors.New("the proxy has fallen silent")

// sender sends early bytes to one proxy. Its own goroutine does all that may
// take long: waiting for the socket, and reading WAL that is not the newest. The
// rest of the time it has a seat at the shared reader.
type sender struct {
	server *Server
	conn   *pgserver.Conn
	outbox *outbox
	window wal.LSN
	header protocol.Early
	sent   atomic.Uint64
	hangUp context.CancelCauseFunc

	// These belong to the reader while the sender is seated.
	tailer            *tailer
	compressor        *protocol.Compressor
	frame, compressed []byte

	seat *seat
}

// newSender returns a sender that the server counts until run has returned.
func newSender(server *Server, conn *pgserver.Conn, files *segments, start wal.LSN) (*sender, error) {
	s := &sender{
		server: server,
		conn:   conn,
		outbox: outboxOf(conn.NetConn()),
		window: wal.LSN(conn.EarlyWindow()),
		header: protocol.Early{SystemID: files.layout.SystemID, Timeline: files.timeline},
		tailer: newTailer(files),
	}
	if conn.Params[protocol.ParamCompression] == "zstd" {
		s.compressor = &protocol.Compressor{}
	}
	number, err := server.add(s)
	if err != nil {
		return nil, err
	}
	s.seat = newSeat(number, s.tailer, s)
	s.tailer.confirm(start)
	return s, nil
}

// run only ever ends in an error, with the connection closed.
func (s *sender) run(ctx context.Context, logger *zap.Logger) error {
	defer s.server.remove(s)
	defer s.tailer.files.close()

	ctx, s.hangUp = context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { s.outbox.Close() }) // which ends a wait to read or to write
	s.outbox.stopWaiting()
	if err := s.conn.Send(&pgproto3.CopyBothResponse{}); err != nil {
		s.hangUp(err)
	}
	s.sendHorizon(logger)

	statuses := make(chan protocol.Status)
	var listening sync.WaitGroup
	listening.Go(func() { s.hangUp(s.listen(ctx, statuses)) })
	for ctx.Err() == nil {
		s.catchUp()
		s.wait(ctx, statuses)
	}
	listening.Wait()
	return context.Cause(ctx)
}

// sendHorizon comes before any early byte. A proxy that did not ask for it would refuse the message.
func (s *sender) sendHorizon(logger *zap.Logger) {
	if !s.conn.WantsHorizon() {
		return
	}
	horizon, err := s.tailer.files.horizon(s.tailer.confirmed)
	if err != nil {
		logger.Warn("cannot tell how far pg_wal is written, so this proxy will not acknowledge ahead", zap.Error(err))
	}
	s.write(protocol.Horizon{At: horizon}.Append(nil))
}

// catchUp sends what the proxy can take, and takes a seat if that was all there is.
func (s *sender) catchUp() {
	if err := s.outbox.drain(); err != nil {
		s.hangUp(err)
		return
	}
	cutShort := s.tailer.advance(s)
	switch {
	case s.outbox.hasBacklog():
		s.seat.nudge()
	case !cutShort:
		s.server.reader.join(s.seat)
	}
}

// wait returns, unseated, once there is something to do.
func (s *sender) wait(ctx context.Context, statuses <-chan protocol.Status) {
	var status protocol.Status
	select {
	case status = <-statuses:
	case <-s.seat.nudged:
	case <-ctx.Done():
	}
	s.server.reader.leave(s.seat)
	if status.WantReply {
		s.write(protocol.Keepalive{Sent: s.tailer.sent, Time: time.Now()}.Append(nil))
	}
	s.tailer.confirm(status.Write)
}

// listen passes on the proxy's statuses, whose write position is its confirmed one.
func (s *sender) listen(ctx context.Context, statuses chan<- protocol.Status) error {
	silence := time.AfterFunc(proxyTimeout, func() { s.hangUp(errSilent) })
	defer silence.Stop()
	for {
		message, err := s.conn.Receive()
		if err != nil {
			return err
		}
		data, ok := message.(*pgproto3.CopyData)
		if !ok {
			return errors.New("the proxy ended the stream")
		}
		var m protocol.Status
		if err := m.Decode(data.Data); err != nil {
			return err
		}
		silence.Reset(proxyTimeout)
		select {
		case statuses <- m:
		case <-ctx.Done():
			return nil
		}
	}
}

// limit keeps the backlog to one run of records.
func (s *sender) limit() wal.LSN {
	if s.outbox.hasBacklog() {
		return 0
	}
	return s.tailer.files.layout.PageStart(s.tailer.confirmed + s.window)
}

func (s *sender) emit(at wal.LSN, data []byte) {
	m := s.header
	m.Start = at
	m.Data = data
	s.frame = m.Append(s.frame[:0])
	s.write(s.frame)
	s.sent.Store(uint64(at) + uint64(len(data)))
	s.server.sentBytes.Add(uint64(len(data)))
}

// write never waits. A failure ends this connection, and is no concern of the others'.
func (s *sender) write(frames []byte) {
	var err error
	if s.compressor != nil {
		s.compressed, err = s.compressor.Append(s.compressed[:0], frames)
		frames = s.compressed
	}
	if err == nil {
		_, err = s.conn.NetConn().Write(frames)
	}
	if err != nil {
		s.outbox.Close() // at once, so that no later message follows the gap
		s.hangUp(err)
	}
}
