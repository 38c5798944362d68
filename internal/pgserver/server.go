// Package pgserver is the server side of PostgreSQL's connection start-up:
// TLS, protocol negotiation, authentication, limits and cancel requests. It also
// keeps the list of all sessions.
//
// Each accepted socket gets one goroutine, which logs the client in and then
// runs the handler. By then the client has AuthenticationOk, and the handler
// owes it Ready or Fatal. What the user may do is the handler's decision, as
// are all timeouts after the login.
package pgserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
)

const (
	// goodbyeTime is how long a handler may outlive its context, and how long
	// a last message may take to write.
	goodbyeTime = time.Second

	minAcceptDelay = 5 * time.Millisecond
	maxAcceptDelay = 500 * time.Millisecond
)

// Server logs clients in. It may serve several listeners, which then share its
// limits and connection IDs.
type Server struct {
	log      *zap.Logger
	policy   atomic.Pointer[Policy]
	registry *registry
	// maxSockets bounds the gauges together, but for reservedLocals.
	maxSockets int

	connections, logins, overflow, locals gauge
	refused, failedLogins                 atomic.Uint64
}

// Stats counts clients. Local connections are left out.
type Stats struct {
	Connections  int    // logged in
	Logins       int    // in progress
	Refused      uint64 // turned away at a limit
	FailedLogins uint64 // wrong password, broken rule, bad protocol or too slow
}

// New returns a server that admits clients by policy.
func New(log *zap.Logger, policy *Policy) *Server {
	s := &Server{log: log, registry: newRegistry(), maxSockets: socketLimit()}
	s.SetPolicy(policy)
	return s
}

// SetPolicy applies policy to future logins. It ends the sessions whose user it
// lacks, or leaves without the Right that they require. The rest stay.
func (s *Server) SetPolicy(policy *Policy) {
	if policy.limits.MaxConnections > s.maxSockets {
		s.log.Warn("the limit on open files allows fewer clients than limits.max_connections; "+
			"raise it with ulimit -n or LimitNOFILE",
			zap.Int("clients", s.maxSockets))
	}
	s.policy.Store(policy)
	for _, c := range s.Sessions() {
		c.review()
	}
}

// Stats returns the current counts.
func (s *Server) Stats() Stats {
	return Stats{s.connections.value(), s.logins.value(), s.refused.Load(), s.failedLogins.Load()}
}

// Serve runs handle for each client that logs in, and closes the connection
// when it returns. Once ctx ends, handlers have a second before their sockets
// are closed under them. Serve closes the listener and returns when all of
// them have: nil, or an error if someone else closed the listener first.
func (s *Server) Serve(ctx context.Context, listener net.Listener, handle func(context.Context, *Conn)) error {
	return s.serve(ctx, listener, false, handle)
}

// ServeLocal is Serve for a Unix socket that file permissions guard. There is
// no TLS or password, no limit but that on open files, and every client is an admin.
func (s *Server) ServeLocal(ctx context.Context, listener net.Listener, handle func(context.Context, *Conn)) error {
	if network := listener.Addr().Network(); network != "unix" {
		refusal := fmt.Errorf("logins without a password need a Unix socket, not %s", network)
		return errors.Join(refusal, listener.Close())
	}
	return s.serve(ctx, listener, true, handle)
}

func (s *Server) serve(
	ctx context.Context, listener net.Listener, local bool, handle func(context.Context, *Conn),
) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})

	delay := backoff.Delay{First: minAcceptDelay, Longest: maxAcceptDelay}
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			delay.Reset()
			if l := s.admit(socket, local); l != nil {
				running.Go(func() { s.run(ctx, l, handle) })
			}
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accept connections: %w", err)
		default:
			// Usually out of file descriptors, which passes as clients leave.
			s.log.Warn("cannot accept a connection; retrying", zap.Error(err))
			backoff.Sleep(ctx, delay.Next())
		}
	}
}

// run takes a connection from its first byte to its end. When ctx or the session ends,
// a login is cut off at once, and a handler has goodbyeTime to tell its client why.
func (s *Server) run(ctx context.Context, l *login, handle func(context.Context, *Conn)) {
	c := l.conn
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.session = session{server: s, since: time.Now(), cancel: cancel, gone: make(chan struct{})}
	socket := l.conn.netConn
	closeSocket := func() { _ = socket.Close() }
	defer func() {
		if cause := recover(); cause != nil {
			// No goodbye: after half a message, it would be taken for WAL.
			s.log.Error("connection ended by a panic", zap.String("client", c.Address()),
				zap.Any("panic", cause), zap.Stack("stack"))
		}
		s.registry.remove(c)
		l.leave()
		close(c.gone)
		// TLS waits to write its closing alert, even to a client that has stopped reading.
		timer := time.AfterFunc(goodbyeTime, closeSocket)
		_ = c.netConn.Close()
		timer.Stop()
	}()

	stopAborting := context.AfterFunc(ctx, closeSocket)
	defer stopAborting()
	if err := l.run(); err != nil {
		l.fail(err)
		return
	}
	if !stopAborting() {
		return
	}

	stopEvicting := context.AfterFunc(ctx, func() { time.AfterFunc(goodbyeTime, closeSocket) })
	handlerCtx, stopHandler := context.WithCancel(ctx)
	defer stopHandler()
	defer stopEvicting()
	c.review() // the policy may have changed during the login
	if ctx.Err() != nil {
		c.Goodbye(ctx, nil)
		return
	}
	handle(handlerCtx, c)
	c.cancelLeftovers()
}
