package pgserver

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
)

// errCancelRequest ends a connection that came only to cancel. It gets no answer.
var errCancelRequest = errors.New("cancel request")

// login is a connection's way to its handler, under the policy it arrived under.
type login struct {
	server *Server
	policy *Policy
	conn   *Conn
	place  *gauge // the limit that the connection counts against

	// logDetail explains a failure in the log, where the client may not be told.
	logDetail string
}

func (l *login) run() error {
	c := l.conn
	version, parameters, err := l.awaitStartup()
	if err != nil {
		return err
	}
	if err := l.acceptStartup(version, parameters); err != nil {
		return err
	}
	if c.Local {
		c.User = config.User{Name: c.Params["user"], Admin: true}
	} else if err := l.authorize(c.Params["user"]); err != nil {
		return err
	}
	l.server.registry.add(c)
	if err := c.Send(&pgproto3.AuthenticationOk{}); err != nil {
		return err
	}
	return c.netConn.SetDeadline(time.Time{})
}

func (l *login) authorize(name string) error {
	if err := l.checkLimits(); err != nil {
		return err
	}
	account, known := l.policy.accounts[name]
	if !known {
		account = mockAccount(name)
	}
	// Rules come first, as in pg_hba.conf, so that a client they exclude cannot
	// try passwords.
	if err := l.policy.checkRules(account.user, l.conn); err != nil {
		return err
	}
	if !account.user.LogsInByCertificate() { // which the rules have checked
		if err := l.authenticate(account, known); err != nil {
			return err
		}
	}
	if !l.moveTo(&l.server.connections, l.policy.limits.MaxConnections) {
		return l.tooManyConnections()
	}
	l.conn.User = account.user
	return nil
}

// fail counts and logs a login that ended in err, and tells the client why.
func (l *login) fail(err error) {
	s := l.server
	c := l.conn
	if errors.Is(err, errCancelRequest) {
		return
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = Errorf(pgerrcode.QueryCanceled,
			"login timed out (limits.login_timeout is %s)", l.policy.limits.LoginTimeout)
		if l.place == &s.overflow {
			err = l.tooManyLogins()
		}
	}
	fields := []zap.Field{
		zap.String("client", c.Address()),
		zap.String("user", printable(c.Params["user"])),
		zap.Error(err),
	}
	if l.logDetail != "" {
		fields = append(fields, zap.String("detail", l.logDetail))
	}
	if isDisconnect(err) {
		// Port probes do this, and so does psql before it asks for a password.
		s.log.Debug("client left during login", fields...)
		return
	}
	var refusal *Error
	switch explained := errors.As(err, &refusal); {
	case explained && refusal.Code == pgerrcode.TooManyConnections:
		s.refused.Add(1)
		s.log.Warn("connection refused", fields...)
	case c.Local:
		s.log.Warn("local login failed", fields...)
	default:
		s.failedLogins.Add(1)
		s.log.Warn("login failed", fields...)
	}
	if refusal != nil {
		c.Fatal(refusal)
	}
}

func isDisconnect(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
