package pgserver

import (
	"encoding/binary"
	"io"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
)

// Startup packets are read here because pgproto3 refuses the protocol versions
// that must be negotiated down, and hides whether it has read ahead.
const (
	cancelRequestCode = 80877102
	sslRequestCode    = 80877103
	gssRequestCode    = 80877104

	minStartupPacket = 8
	maxStartupPacket = 10000

	tlsHandshakeRecord = 0x16
)

// awaitStartup settles encryption, and returns the startup packet's version
// and the bytes after it.
func (l *login) awaitStartup() (version uint32, parameters []byte, err error) {
	c := l.conn
	first, err := c.in.Peek(1)
	if err != nil {
		return 0, nil, err
	}
	if first[0] == tlsHandshakeRecord {
		if err := l.startDirectTLS(); err != nil {
			return 0, nil, err
		}
	}
	asked := map[uint32]bool{}
	for {
		code, body, err := readStartupPacket(c.in)
		switch {
		case err != nil:
			return 0, nil, err
		case code == cancelRequestCode:
			l.server.registry.cancel(body)
			return 0, nil, errCancelRequest
		case code != sslRequestCode && code != gssRequestCode:
			return code, body, nil
		case asked[code] || c.Encrypted():
			return 0, nil, Errorf(pgerrcode.ProtocolViolation, "encryption was already negotiated")
		case len(body) > 0 || c.in.Buffered() > 0:
			// Someone on the path may have put it there, to pass as encrypted.
			return 0, nil, Errorf(pgerrcode.ProtocolViolation, "received unencrypted data after an encryption request")
		}
		asked[code] = true
		if code == sslRequestCode && l.offersTLS() {
			err = l.startNegotiatedTLS()
		} else {
			_, err = c.netConn.Write([]byte{'N'})
		}
		if err != nil {
			return 0, nil, err
		}
	}
}

func readStartupPacket(r io.Reader) (code uint32, body []byte, err error) {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length < minStartupPacket || length > maxStartupPacket {
		return 0, nil, Errorf(pgerrcode.ProtocolViolation,
			"invalid length of startup packet: this port speaks the PostgreSQL protocol, and allows %d bytes",
			maxStartupPacket)
	}
	packet := make([]byte, int(length)-len(header))
	if _, err := io.ReadFull(r, packet); err != nil {
		return 0, nil, err
	}
	return binary.BigEndian.Uint32(packet), packet[4:], nil
}

// acceptStartup records the client's parameters and agrees on a protocol version.
func (l *login) acceptStartup(version uint32, parameters []byte) error {
	c := l.conn
	if version>>16 != 3 {
		return Errorf(pgerrcode.FeatureNotSupported,
			"unsupported frontend protocol %d.%d: server supports 3.0 to 3.2", version>>16, version&0xffff)
	}
	var unknownOptions []string
	for rest := string(parameters); rest != "\x00"; {
		name, afterName, _ := strings.Cut(rest, "\x00")
		value, afterValue, terminated := strings.Cut(afterName, "\x00")
		if name == "" || !terminated {
			return Errorf(pgerrcode.ProtocolViolation,
				"invalid startup packet layout: expected terminator as last byte")
		}
		if strings.HasPrefix(name, "_pq_.") {
			unknownOptions = append(unknownOptions, name)
		} else {
			c.Params[name] = value
		}
		rest = afterValue
	}
	c.version = min(version, pgproto3.ProtocolVersion32)
	if c.version != version || len(unknownOptions) > 0 {
		// Despite the field's name, PostgreSQL sends the whole version.
		err := c.Send(&pgproto3.NegotiateProtocolVersion{
			NewestMinorProtocol: c.version,
			UnrecognizedOptions: unknownOptions,
		})
		if err != nil {
			return err
		}
	}
	if c.Params["user"] == "" {
		return Errorf(pgerrcode.InvalidAuthorizationSpecification,
			"no PostgreSQL user name specified in startup packet")
	}
	return nil
}
