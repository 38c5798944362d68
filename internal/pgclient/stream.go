package pgclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/socket"
	"github.com/walproxy/walproxy/protocol"
)

// ErrTimelineEnded means that the server has sent all of the timeline asked for.
var ErrTimelineEnded = errors.New("the timeline has ended")

// Stream is a connection in START_REPLICATION. One goroutine may Receive while
// another Sends; Close ends both.
type Stream struct {
	// Role is the Conn's.
	Role string
	// Turn, if set, wraps each of Serve's turns, in which receive takes all that has come.
	// It returns the error of receive, or one of its own. Turns never overlap.
	Turn func(receive func() error) error

	conn         net.Conn
	frontend     *pgproto3.Frontend
	decompressor protocol.Decompressor
	wireBytes    atomic.Uint64
}

// Start begins streaming, without a slot if slot is empty. If the server
// refuses, the Conn is ready for another command; otherwise the Stream takes it over.
func (c *Conn) Start(ctx context.Context, slot string, at pglogrepl.LSN, timeline uint32) (*Stream, error) {
	command := "START_REPLICATION"
	if slot != "" {
		command += fmt.Sprintf(` SLOT "%s"`, slot)
	}
	if err := c.send(&pgproto3.Query{String: fmt.Sprintf("%s %s TIMELINE %d", command, at, timeline)}); err != nil {
		return nil, err
	}
	refusal := ErrTimelineEnded
	for {
		message, err := c.ReceiveMessage(ctx)
		if err != nil {
			return nil, err
		}
		switch message := message.(type) {
		case *pgproto3.ErrorResponse:
			refusal = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return nil, refusal
		case *pgproto3.CopyBothResponse:
			hijacked, err := c.Hijack()
			if err != nil {
				return nil, err
			}
			hijacked.Frontend.SetMaxBodyLen(protocol.MaxPayload + 1)
			role := hijacked.ParameterStatuses[protocol.ParamRole]
			return &Stream{Role: role, conn: hijacked.Conn, frontend: hijacked.Frontend}, nil
		}
	}
}

// Receive waits for a message and calls visit with each payload in it, which is
// valid during the call and never empty.
func (s *Stream) Receive(visit func(payload []byte) error) error {
	message, err := s.frontend.Receive()
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the server closed the connection")
	}
	if err != nil {
		return err
	}
	switch message := message.(type) {
	case *pgproto3.CopyData:
		s.wireBytes.Add(uint64(5 + len(message.Data)))
		switch {
		case len(message.Data) == 0:
			return errors.New("the server sent an empty replication message")
		case message.Data[0] == protocol.KindCompressed:
			return s.decompressor.Decode(message.Data, visit)
		}
		return visit(message.Data)
	case *pgproto3.CopyDone:
		return ErrTimelineEnded
	case *pgproto3.CommandComplete:
		return errors.New("the server has shut down")
	case *pgproto3.ErrorResponse:
		return pgconn.ErrorResponseToPgError(message)
	case *pgproto3.NoticeResponse, *pgproto3.ParameterStatus:
		return nil
	}
	return fmt.Errorf("the server sent an unexpected %T while streaming", message)
}

// Detach readies the stream for Serve. It comes before any other use.
func (s *Stream) Detach() error { return s.bare().(*socket.Conn).Detach() }

// Serve is Receive in a loop, on threads of its own. The thread that has taken
// all that has come calls after, which may block: the others carry on.
func (s *Stream) Serve(threads int, visit func(payload []byte) error, after func()) error {
	receive := func() error {
		for {
			if err := s.Receive(visit); err != nil {
				return err
			}
		}
	}
	turn := receive
	if s.Turn != nil {
		turn = func() error { return s.Turn(receive) }
	}
	return s.bare().(*socket.Conn).Serve(threads, turn, after)
}

// Await is for a Turn that has taken all. It waits a while for more, and reports whether any has come.
func (s *Stream) Await(longest time.Duration) bool { return s.bare().(*socket.Conn).Await(longest) }

// bare is the connection below any TLS.
func (s *Stream) bare() net.Conn {
	if layered, ok := s.conn.(*tls.Conn); ok {
		return layered.NetConn()
	}
	return s.conn
}

// WireBytes counts the bytes of stream messages received, as they were sent.
// It also serves as a sign of life.
func (s *Stream) WireBytes() uint64 { return s.wireBytes.Load() }

// Send writes whole frames.
func (s *Stream) Send(frames []byte) error {
	_, err := s.conn.Write(frames)
	return err
}

// Close drops the connection at once. TLS would first wait to say goodbye.
func (s *Stream) Close() { s.bare().Close() }
