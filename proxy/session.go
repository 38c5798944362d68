package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/protocol"
)

var (
	errShutdown = pgserver.Errorf("57P01", "terminating connection due to administrator command")
	errCanceled = pgserver.Errorf("57014", "canceling statement due to user request")
)

// hangUp is an error after which the connection is of no more use. Unless
// silent, the client is told; it must not be in the middle of a message.
type hangUp struct {
	error
	silent bool
}

func (h hangUp) Unwrap() error { return h.error }

// session is a client's physical replication connection. It runs commands one
// at a time; an error ends the command, and only a hangUp ends the session.
type session struct {
	*Server
	conn       *pgserver.Conn
	wal        *buffer.Log
	clientLog  *zap.Logger
	parameters map[string]string
	relay      relay
}

// handle serves a client that has logged in.
func (s *Server) handle(ctx context.Context, conn *pgserver.Conn) {
	mode, err := conn.Replication()
	switch {
	case err != nil:
	case conn.Local, mode == pgserver.SQL && conn.Params["database"] == consoleproto.Database:
		err = s.serveConsole(ctx, conn)
	case mode != pgserver.Physical:
		err = s.passThrough(ctx, conn, mode)
	default:
		err = s.serveReplication(ctx, conn)
	}
	if ctx.Err() != nil && !errors.As(err, new(hangUp)) {
		err = errShutdown
	}
	if end := (hangUp{}); err != nil && (!errors.As(err, &end) || !end.silent) {
		conn.Fatal(err)
	}
}

func (s *Server) serveReplication(ctx context.Context, conn *pgserver.Conn) error {
	if err := s.ready(); err != nil {
		return pgserver.Errorf("57P03", "the database system is starting up: %v", err)
	}
	c := &session{Server: s, conn: conn, wal: s.log.Load(), clientLog: s.logger.With(
		zap.Uint32("client", conn.ID), zap.String("application_name", conn.ApplicationName()), zap.String("address", conn.Address()))}
	defer c.dropTemporarySlots()
	defer c.relay.close()
	c.parameters = c.reportedParameters()
	if err := conn.Ready(c.parameters); err != nil {
		return hangUp{err, true}
	}
	return serveQueries(ctx, conn, c.query)
}

// serveQueries runs a client's simple queries until it leaves. Each gets a
// context that a cancel request ends.
func serveQueries(ctx context.Context, conn *pgserver.Conn, run func(ctx context.Context, text string) error) error {
	defer context.AfterFunc(ctx, func() { interruptReceive(conn) })()
	for ctx.Err() == nil {
		message, err := conn.Receive()
		if err != nil {
			return receiveFailed(ctx, err)
		}
		switch message := message.(type) {
		case *pgproto3.Query:
			if err := runQuery(ctx, conn, message.String, run); err != nil {
				return err
			}
		case *pgproto3.Terminate:
			return nil
		case *pgproto3.CopyData, *pgproto3.CopyDone, *pgproto3.CopyFail, *pgproto3.Flush: // late words from a stream that failed
		default:
			return pgserver.Errorf("08P01", "extended query protocol not supported in a replication connection")
		}
	}
	return errShutdown
}

func runQuery(ctx context.Context, conn *pgserver.Conn, text string, run func(context.Context, string) error) error {
	query, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conn.OnCancel(func() { cancel(errCanceled) })
	defer conn.OnCancel(nil)

	err := run(query, text)
	var refused *protocol.CommandError
	switch {
	case errors.As(err, new(hangUp)):
		return err
	case ctx.Err() != nil:
		return errShutdown
	case errors.As(err, &refused):
		err = conn.SendError(pgserver.Errorf(refused.Code, "%s", refused.Message))
	case err != nil:
		err = conn.SendError(err)
	}
	if err == nil {
		err = conn.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
	}
	return sendFailed(err)
}

func interruptReceive(conn *pgserver.Conn) {
	_ = conn.NetConn().SetReadDeadline(time.Unix(1, 0)) // fails only on a closed socket, which interrupts too
}

func receiveFailed(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errShutdown
	}
	return hangUp{err, !errors.As(err, new(*pgserver.Error))}
}

func sendFailed(err error) error {
	if err == nil {
		return nil
	}
	return hangUp{fmt.Errorf("cannot send to the client: %w", err), true}
}

func (c *session) query(ctx context.Context, text string) error {
	command, err := protocol.ParseCommand(text)
	if err == nil {
		err = c.run(ctx, command, text)
	}
	if err != nil {
		c.dropTemporarySlots() // as PostgreSQL does
		if !errors.As(err, new(hangUp)) && ctx.Err() == nil {
			c.clientLog.Warn("a client's command failed", zap.String("command", string(command.Verb)), zap.Error(err))
		}
	}
	return err
}

func (c *session) dropTemporarySlots() {
	if c.slots.dropTemporary(c.conn.ID) {
		c.feedback.refresh()
	}
}

// reportedParameters are sent at login. A proxy that has lost its upstream
// looks like a standby, so target_session_attrs=read-write passes it over.
func (c *session) reportedParameters() map[string]string {
	readOnly := "off"
	if c.follower.outage() > 0 && !c.release.names(c.conn.ApplicationName()) {
		readOnly = "on"
	}
	parameters := map[string]string{}
	for _, name := range reportedSettings {
		parameters[name] = c.cluster.Load().Settings[name]
	}
	maps.Copy(parameters, map[string]string{
		"application_name": c.conn.ApplicationName(), "client_encoding": "UTF8", "DateStyle": "ISO, MDY",
		"IntervalStyle": "postgres", "is_superuser": "off", "session_authorization": c.conn.User.Name,
		"standard_conforming_strings": "on", "in_hot_standby": readOnly, "default_transaction_read_only": readOnly,
		protocol.ParamRole: "proxy",
	})
	return parameters
}
