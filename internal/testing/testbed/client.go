package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A Client holds a scripted conversation in the replication protocol. It shares
// no code with walproxy's own, and works the same against PostgreSQL.
type Client struct {
	Parameters map[string]string // as reported at login
	PID        uint32
	SecretKey  []byte

	bed      *Bed
	peer     Endpoint
	conn     net.Conn
	frontend *pgproto3.Frontend
}

// Dial connects and sends nothing, not even a startup packet.
func (b *Bed) Dial(to Endpoint) *Client {
	b.Helper()
	conn, err := net.DialTimeout("tcp", to.Addr(), Patience)
	b.Must(err)
	b.Cleanup(func() { conn.Close() })
	return &Client{bed: b, peer: to, conn: conn, frontend: pgproto3.NewFrontend(conn, conn)}
}

// Connect logs in for physical replication. The extras are Conninfo's.
func (b *Bed) Connect(to Endpoint, extra ...string) *Client {
	b.Helper()
	c, err := b.TryConnect(to, extra...)
	b.Must(err)
	return c
}

// TryConnect is Connect for a login that may fail. A refusal wraps a *pgconn.PgError.
func (b *Bed) TryConnect(to Endpoint, extra ...string) (*Client, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	session, err := pgconn.Connect(ctx,
		Conninfo(to, append([]string{"replication=true", "sslmode=disable"}, extra...)...))
	if err != nil {
		return nil, err
	}
	raw, err := session.Hijack()
	if err != nil {
		return nil, err
	}
	b.Cleanup(func() { raw.Conn.Close() })
	return &Client{
		Parameters: raw.ParameterStatuses, PID: raw.PID, SecretKey: raw.SecretKey,
		bed: b, peer: to, conn: raw.Conn, frontend: raw.Frontend,
	}, nil
}

// Close hangs up without a word.
func (c *Client) Close() { c.conn.Close() }

// Send sends messages in one write.
func (c *Client) Send(messages ...pgproto3.FrontendMessage) {
	c.bed.Helper()
	var wire []byte
	for _, message := range messages {
		var err error
		wire, err = message.Encode(wire)
		c.bed.Must(err)
	}
	c.SendBytes(wire)
}

// SendBytes sends bytes that need not be a message.
func (c *Client) SendBytes(wire []byte) {
	c.bed.Helper()
	c.bed.Must(c.conn.SetWriteDeadline(time.Now().Add(Patience)))
	_, err := c.conn.Write(wire)
	c.bed.Must(err)
}

// ReceiveByte reads the bare answer to an SSLRequest or a GSSEncRequest.
func (c *Client) ReceiveByte() byte {
	c.bed.Helper()
	c.bed.Must(c.conn.SetReadDeadline(time.Now().Add(Patience)))
	var answer [1]byte
	_, err := io.ReadFull(c.conn, answer[:])
	c.bed.Must(err)
	return answer[0]
}

// Receive returns the next message, which is valid until the next call, or nil
// if the server has hung up.
func (c *Client) Receive() pgproto3.BackendMessage {
	c.bed.Helper()
	c.bed.Must(c.conn.SetReadDeadline(time.Now().Add(Patience)))
	message, err := c.frontend.Receive()
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	c.bed.Must(err)
	return message
}

// Ask sends a command and reads its Reply.
func (c *Client) Ask(format string, args ...any) Reply {
	c.bed.Helper()
	c.Send(&pgproto3.Query{String: fmt.Sprintf(format, args...)})
	return c.ReadReply()
}

// Row is Ask for a command that must succeed. It returns its row, if it has one.
func (c *Client) Row(format string, args ...any) []string {
	c.bed.Helper()
	reply := c.Ask(format, args...)
	if reply.Error != nil || reply.Closed {
		c.bed.Fatalf("%s: %s", fmt.Sprintf(format, args...), reply)
	}
	return reply.Row
}

// Position returns the position that IDENTIFY_SYSTEM reports.
func (c *Client) Position() pglogrepl.LSN {
	c.bed.Helper()
	lsn, err := pglogrepl.ParseLSN(c.Row("IDENTIFY_SYSTEM")[2])
	c.bed.Must(err)
	return lsn
}

// Cancel sends a cancel request with PID and SecretKey, and waits until the
// server has dealt with it.
func (c *Client) Cancel() {
	c.bed.Helper()
	side := c.bed.Dial(c.peer)
	side.Send(&pgproto3.CancelRequest{ProcessID: c.PID, SecretKey: c.SecretKey})
	if answer := side.Receive(); answer != nil {
		c.bed.Fatalf("a cancel request was answered with %#v", answer)
	}
}

// Null stands for a NULL in a Reply's row.
const Null = "<null>"

// A Reply is a server's messages up to ReadyForQuery or its hanging up.
type Reply struct {
	// Shape has a line for each message, with what two servers should agree on:
	// column names and types, tags and SQLSTATEs. CopyData is left out.
	Shape  []string
	Row    []string // the last one
	Error  *pgconn.PgError
	Closed bool
}

func (r Reply) String() string {
	return fmt.Sprintf("%s (row %q, error %v)", strings.Join(r.Shape, ", "), r.Row, r.Error)
}

// ReadReply reads the rest of a Reply.
func (c *Client) ReadReply() Reply {
	c.bed.Helper()
	var r Reply
	for r.add(c.Receive()) {
	}
	return r
}

// add records a message, and reports whether more are to come.
func (r *Reply) add(message pgproto3.BackendMessage) bool {
	line := strings.TrimPrefix(fmt.Sprintf("%T", message), "*pgproto3.")
	switch m := message.(type) {
	case *pgproto3.CopyData:
		return true
	case nil:
		line = "Closed"
		r.Closed = true
	case *pgproto3.RowDescription:
		for _, field := range m.Fields {
			line += fmt.Sprintf(" %s:%d", field.Name, field.DataTypeOID)
		}
	case *pgproto3.DataRow:
		r.Row = nil
		for _, value := range m.Values {
			if value == nil {
				value = []byte(Null)
			}
			r.Row = append(r.Row, string(value))
		}
	case *pgproto3.CommandComplete:
		line += " " + string(m.CommandTag)
	case *pgproto3.ErrorResponse:
		line += " " + m.Severity + " " + m.Code
		r.Error = pgconn.ErrorResponseToPgError(m)
	}
	r.Shape = append(r.Shape, line)
	_, ready := message.(*pgproto3.ReadyForQuery)
	return !ready && !r.Closed
}
