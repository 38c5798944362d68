package pgserver

import (
	"net"
	"sync/atomic"
	"time"
)

// A client that arrives while max_logins others are logging in is still heard
// out, briefly: it may bring a cancel request, and libpq hides an error that
// comes before its startup packet. Both numbers are guesses.
const (
	maxOverflow     = 1024
	overflowTimeout = 2 * time.Second
)

// gauge counts the holders of a limited number of places.
type gauge struct{ held atomic.Int64 }

func (g *gauge) value() int { return int(g.held.Load()) }

func (g *gauge) take(limit int) bool {
	for {
		held := g.held.Load()
		if held >= int64(limit) {
			return false
		}
		if g.held.CompareAndSwap(held, held+1) {
			return true
		}
	}
}

// admit starts a login, or turns the socket away and returns nil.
func (s *Server) admit(socket net.Conn, local bool) *login {
	l := &login{server: s, policy: s.policy.Load(), conn: newConn(socket, local)}
	limits := l.policy.limits
	switch {
	case local || l.moveTo(&s.logins, limits.MaxLogins):
		_ = socket.SetDeadline(time.Now().Add(limits.LoginTimeout))
	case l.moveTo(&s.overflow, maxOverflow):
		_ = socket.SetDeadline(time.Now().Add(min(limits.LoginTimeout, overflowTimeout)))
	default:
		// A new socket's buffer is empty, so this cannot stall the accept loop.
		l.fail(l.tooManyLogins())
		_ = socket.Close()
		return nil
	}
	return l
}

// moveTo trades the login's place for one in g, if there is room.
func (l *login) moveTo(g *gauge, limit int) bool {
	if !g.take(limit) {
		return false
	}
	l.leave()
	l.place = g
	return true
}

func (l *login) leave() {
	if l.place != nil {
		l.place.held.Add(-1)
		l.place = nil
	}
}

// checkLimits refuses a client before any work is spent on its password.
func (l *login) checkLimits() error {
	s, limits := l.server, l.policy.limits
	if s.connections.value() >= limits.MaxConnections {
		return l.tooManyConnections()
	}
	if l.place == &s.logins {
		return nil
	}
	if !l.moveTo(&s.logins, limits.MaxLogins) {
		return l.tooManyLogins()
	}
	return l.conn.netConn.SetDeadline(time.Now().Add(limits.LoginTimeout))
}

func (l *login) tooManyConnections() error {
	return Errorf(codeTooManyConnections, "sorry, too many clients already (limits.max_connections is %d)", l.policy.limits.MaxConnections)
}

func (l *login) tooManyLogins() error {
	return Errorf(codeTooManyConnections, "sorry, too many logins in progress (limits.max_logins is %d)", l.policy.limits.MaxLogins)
}
