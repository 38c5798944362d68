package pgserver

import (
	"errors"
	"io"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
)

const defaultMessageLimit = 64 << 10

// SetMessageLimit sets the largest message body that Receive accepts, even for
// a Receive that is already waiting. Zero or less restores the default, 64 kB.
func (c *Conn) SetMessageLimit(n int) {
	if n <= 0 {
		n = defaultMessageLimit
	}
	c.messageLimit.Store(int64(n))
}

// Receive returns the next message, which is valid until the next call.
//
// I/O errors come back as they are, and after a deadline Receive may be called
// again. An oversized or malformed message gives an *Error, after which the
// connection is only good for Fatal.
func (c *Conn) Receive() (pgproto3.FrontendMessage, error) {
	c.readErr = nil
	c.applyMessageLimit()
	message, err := c.decoder().Receive()
	if err == nil {
		return message, nil
	}
	var oversized *pgproto3.ExceededMaxBodyLenErr
	switch {
	case c.readErr != nil:
		return nil, c.readErr
	case errors.As(err, &oversized):
		return nil, Errorf(pgerrcode.ProtocolViolation, "message of %d bytes is too large: the limit is %d",
			oversized.ActualBodyLen, oversized.MaxExpectedBodyLen)
	default:
		return nil, Errorf(pgerrcode.ProtocolViolation, "malformed message: %s", printable(err.Error()))
	}
}

// Reader returns all that the client has sent since its login, undecoded. It
// is for a handler that never calls Receive, which reads ahead.
func (c *Conn) Reader() io.Reader { return c.in }

// decoder is made on first use, so a client that never gets as far as a
// password costs no buffer.
func (c *Conn) decoder() *pgproto3.Backend {
	if c.backend == nil {
		c.backend = pgproto3.NewBackend(decoderInput{c}, nil)
	}
	return c.backend
}

func (c *Conn) applyMessageLimit() { c.decoder().SetMaxBodyLen(int(c.messageLimit.Load())) }

// decoderInput keeps I/O errors, which pgproto3 mixes with decoding errors, and
// picks up a limit that changed during the wait.
type decoderInput struct{ conn *Conn }

func (d decoderInput) Read(p []byte) (int, error) {
	if d.conn.ID == 0 { // logging in: what follows the password may be for Reader
		p = p[:min(len(p), 1)]
	}
	n, err := d.conn.in.Read(p)
	d.conn.readErr = err
	d.conn.applyMessageLimit()
	return n, err
}
