package pgclient

import (
	"bytes"
	"crypto/sha256"
	"io"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/saslprep"
)

// withLibpqPassword returns a config, good for one login, that prepares its password as libpq does.
//
// pgconn prepares it for SCRAM by other rules than PostgreSQL's, and has no hook for that. MD5 and
// LDAP need it unprepared. So the password is exchanged as the server's request for SCRAM goes by.
func withLibpqPassword(original *pgconn.Config) *pgconn.Config {
	if !strings.ContainsFunc(original.Password, func(r rune) bool { return r > unicode.MaxASCII }) {
		return original
	}
	config := original.Copy()
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		config.Password = original.Password // an earlier attempt may have been asked for SCRAM
		onSCRAM := func() { config.Password = shield(saslprep.Prepare(original.Password)) }
		return original.BuildFrontend(&scramWatch{Reader: r, onSCRAM: onSCRAM}, w)
	}
	return config
}

// shield returns a password that gives the same keys, and that pgconn leaves alone for its NUL.
// To SCRAM it is a key for HMAC, which hashes a long one, and pads a short one with NULs.
func shield(password string) string {
	switch {
	case len(password) == sha256.BlockSize: // has no room
		return password
	case len(password) > sha256.BlockSize:
		sum := sha256.Sum256([]byte(password))
		return string(sum[:]) + "\x00"
	}
	return password + "\x00"
}

// greetingSize covers the server's first request, and a word on the protocol's version before it.
const greetingSize = 1024

// scramWatch calls onSCRAM if a server begins by offering that mechanism.
type scramWatch struct {
	io.Reader
	greeting []byte
	onSCRAM  func() // nil once it is too late
}

func (w *scramWatch) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if w.onSCRAM == nil {
		return n, err
	}
	w.greeting = append(w.greeting, p[:n]...)
	isOffered := bytes.Contains(w.greeting, []byte("SCRAM-SHA-256\x00"))
	if isOffered {
		w.onSCRAM()
	}
	if isOffered || len(w.greeting) > greetingSize {
		w.greeting, w.onSCRAM = nil, nil
	}
	return n, err
}
