package pgserver

import (
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"golang.org/x/sys/unix"
)

// A client that arrives while max_logins others are logging in is still heard
// out, briefly: it may bring a cancel request, and libpq hides an error that
// comes before its startup packet. Both numbers are guesses.
const (
	maxOverflow     = 1024
	overflowTimeout = 2 * time.Second
)

// reservedFiles are the descriptors that clients cannot take from the rest of
// the process, which must be able to open WAL files during a flood.
// The largest shares are 64 each for the log, for HTTP, and for the archive.
const reservedFiles = 256

// reservedLocals is how many clients of the Unix socket are let in when others have taken every place.
const reservedLocals = 8

// socketLimit allows each client two descriptors: its socket, and a segment or
// an upstream connection.
func socketLimit() int {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return math.MaxInt32
	}
	available := int(min(files.Cur, math.MaxInt32))
	return max(available-reservedFiles, available/2) / 2
}

// gauge counts how many of a limited number of places are taken.
type gauge struct{ taken atomic.Int64 }

func (g *gauge) value() int { return int(g.taken.Load()) }

func (g *gauge) take(limit int) bool {
	for {
		taken := g.taken.Load()
		if taken >= int64(limit) {
			return false
		}
		if g.taken.CompareAndSwap(taken, taken+1) {
			return true
		}
	}
}

// admit starts a login, or turns the socket away and returns nil.
func (s *Server) admit(socket net.Conn, local bool) *login {
	l := &login{server: s, policy: s.policy.Load(), conn: newConn(socket, local)}
	limits := l.policy.limits
	switch {
	case !s.hasDescriptors(local):
		l.turnAway(Errorf(pgerrcode.TooManyConnections,
			"sorry, too many clients already (the limit on open files allows %d)", s.maxSockets))
		return nil
	case local:
		l.moveTo(&s.locals, math.MaxInt32)
		_ = socket.SetDeadline(time.Now().Add(limits.LoginTimeout))
	case l.moveTo(&s.logins, limits.MaxLogins):
		_ = socket.SetDeadline(time.Now().Add(limits.LoginTimeout))
	case l.moveTo(&s.overflow, maxOverflow):
		_ = socket.SetDeadline(time.Now().Add(min(limits.LoginTimeout, overflowTimeout)))
	default:
		l.turnAway(l.tooManyLogins())
		return nil
	}
	return l
}

// hasDescriptors reports whether the limit on open files allows another client.
func (s *Server) hasDescriptors(local bool) bool {
	locals := s.locals.value()
	if local && locals < reservedLocals {
		return true
	}
	return s.connections.value()+s.logins.value()+s.overflow.value()+max(0, locals-reservedLocals) < s.maxSockets
}

// turnAway cannot stall the accept loop, because a new socket's buffer is empty.
func (l *login) turnAway(reason error) {
	l.fail(reason)
	_ = l.conn.netConn.Close()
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
		l.place.taken.Add(-1)
		l.place = nil
	}
}

// checkLimits refuses a client before any work is spent on its password.
func (l *login) checkLimits() error {
	s := l.server
	limits := l.policy.limits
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
	return Errorf(pgerrcode.TooManyConnections,
		"sorry, too many clients already (limits.max_connections is %d)", l.policy.limits.MaxConnections)
}

func (l *login) tooManyLogins() error {
	return Errorf(pgerrcode.TooManyConnections,
		"sorry, too many logins in progress (limits.max_logins is %d)", l.policy.limits.MaxLogins)
}
