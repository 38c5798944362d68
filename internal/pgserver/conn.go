package pgserver

import (
	"bufio"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/config"
)

// startupBuffer only has to notice bytes behind an encryption request. Larger
// reads bypass it.
const startupBuffer = 256

// Conn is a client that has logged in. One goroutine may Receive while others
// send.
type Conn struct {
	// ID is the process ID that the client is told: unique among the server's
	// connections, nonzero and below 2^31.
	ID uint32
	// User is the user as configured at login.
	User config.User
	// Params are the startup parameters, without the "_pq_." protocol options.
	Params map[string]string
	// Local is set for clients of ServeLocal.
	Local bool

	session

	netConn   net.Conn
	records   *recordWriter // beneath netConn's TLS, or nil
	version   uint32
	cancelKey []byte
	onCancel  atomic.Pointer[func()]

	sending sync.Mutex
	sendErr error

	in           *bufio.Reader
	backend      *pgproto3.Backend
	readErr      error
	messageLimit atomic.Int64
}

func newConn(socket net.Conn, local bool) *Conn {
	c := &Conn{
		Params:  map[string]string{},
		Local:   local,
		netConn: socket,
		in:      bufio.NewReaderSize(socket, startupBuffer),
	}
	c.SetMessageLimit(defaultMessageLimit)
	return c
}

// NetConn returns the *tls.Conn, or else the socket as it was accepted. The
// caller keeps its own writes from overlapping Send, and sends nothing more,
// not even Fatal, once one of them has stopped mid-message. It reads through
// Receive or Reader, since both buffer.
func (c *Conn) NetConn() net.Conn { return c.netConn }

// Address returns the client's host:port, or "[local]".
func (c *Conn) Address() string {
	if c.Local {
		return "[local]"
	}
	return c.netConn.RemoteAddr().String()
}

// Encrypted reports whether the connection uses TLS.
func (c *Conn) Encrypted() bool {
	_, ok := c.netConn.(*tls.Conn)
	return ok
}

func (c *Conn) tlsState() tls.ConnectionState {
	if encrypted, ok := c.netConn.(*tls.Conn); ok {
		return encrypted.ConnectionState()
	}
	return tls.ConnectionState{}
}
