package pgserver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
)

var (
	// ErrShutdown is what a client hears when the process, or an admin, ends its connection.
	ErrShutdown = Errorf(pgerrcode.AdminShutdown, "terminating connection due to administrator command")

	errCanceled = Errorf(pgerrcode.QueryCanceled, "canceling statement due to user request")
)

// hangUp is an error after which the connection is of no more use.
type hangUp struct {
	error
	silent bool
}

func (h hangUp) Unwrap() error { return h.error }

// HangUp marks an error that ends the connection. The client is told, so it must not be in the middle of a message.
func HangUp(err error) error { return hangUp{error: err} }

// HangUpSilently is HangUp for a client that cannot be told.
func HangUpSilently(err error) error { return hangUp{error: err, silent: true} }

// IsHangUp reports whether an error ends the connection.
func IsHangUp(err error) bool { return errors.As(err, new(hangUp)) }

// SendFailed turns the error of a write, if any, into a hang-up.
func SendFailed(err error) error {
	if err == nil {
		return nil
	}
	return HangUpSilently(fmt.Errorf("cannot send to the client: %w", err))
}

// ReceiveFailed turns the error of Receive into a hang-up. Only a client that broke the protocol is told.
func ReceiveFailed(err error) error {
	if errors.As(err, new(*Error)) {
		return HangUp(err)
	}
	return HangUpSilently(err)
}

// InterruptReceive fails the Receive in progress and later ones, until the read deadline is cleared.
func (c *Conn) InterruptReceive() {
	_ = c.netConn.SetReadDeadline(time.Unix(1, 0)) // fails only on a closed socket, which interrupts too
}

// ServeQueries runs a client's simple queries until it leaves. Each gets a
// context that a cancel request ends. An error of run ends the query, and only
// a hang-up ends the connection.
func (c *Conn) ServeQueries(ctx context.Context, run func(ctx context.Context, text string) error) error {
	defer context.AfterFunc(ctx, c.InterruptReceive)()
	for ctx.Err() == nil {
		message, err := c.Receive()
		if ctx.Err() != nil {
			return ErrShutdown
		}
		if err != nil {
			return ReceiveFailed(err)
		}
		switch message := message.(type) {
		case *pgproto3.Query:
			if err := c.runQuery(ctx, message.String, run); err != nil {
				return err
			}
		case *pgproto3.Terminate:
			return nil
		case *pgproto3.CopyData, *pgproto3.CopyDone, *pgproto3.CopyFail, *pgproto3.Flush:
			// Late words from a stream that failed.
		default:
			return Errorf(pgerrcode.ProtocolViolation,
				"extended query protocol not supported in a replication connection")
		}
	}
	return ErrShutdown
}

func (c *Conn) runQuery(ctx context.Context, text string, run func(context.Context, string) error) error {
	query, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.OnCancel(func() { cancel(errCanceled) })
	defer c.OnCancel(nil)

	err := run(query, text)
	if IsHangUp(err) {
		return err
	}
	if err != nil && ctx.Err() != nil { // a command that succeeded is answered in full, though it ended its own session
		return ErrShutdown
	}
	if err != nil {
		if err := c.SendError(err); err != nil {
			return SendFailed(err)
		}
	}
	return SendFailed(c.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'}))
}

// Goodbye tells a client why its handler is about to return, if it can be told.
func (c *Conn) Goodbye(ctx context.Context, err error) {
	var end hangUp
	switch {
	case errors.As(err, &end):
		if !end.silent {
			c.Fatal(err)
		}
	case IsHangUp(context.Cause(ctx)):
		c.Fatal(context.Cause(ctx))
	case ctx.Err() != nil:
		c.Fatal(ErrShutdown)
	case err != nil:
		c.Fatal(err)
	}
}
