package pgserver

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func packet(code uint32, body string) []byte {
	header := binary.BigEndian.AppendUint32(nil, uint32(8+len(body)))
	return append(binary.BigEndian.AppendUint32(header, code), body...)
}

const asAlice = "user\x00alice\x00\x00"

func TestBadStartup(t *testing.T) {
	f := start(t, aliceWithTLS(t), describe)
	hello := packet(pgproto3.ProtocolVersion30, asAlice)
	for _, c := range []struct {
		bytes      []byte
		code, want string
	}{
		{[]byte("GET / HTTP/1.1\r\n\r\n"), "08P01", "invalid length"},
		{[]byte{0, 0, 0, 4}, "08P01", "invalid length"},
		{packet(2<<16, asAlice), "0A000", "protocol 2.0"},
		{packet(3<<16, "user\x00alice"), "08P01", "layout"},
		{packet(3<<16, "user\x00alice\x00"), "08P01", "layout"},
		{packet(3<<16, asAlice+"x"), "08P01", "layout"},
		{packet(3<<16, "\x00"), "28000", "no PostgreSQL user name"},
		{slices.Concat(packet(sslRequestCode, ""), hello), "08P01", "unencrypted data"},
		{slices.Concat(packet(gssRequestCode, ""), hello), "08P01", "unencrypted data"},
		{slices.Concat(hello, must((&pgproto3.Query{}).Encode(nil))), "08P01", "expected a SASL response"},
	} {
		socket := f.dial()
		must(socket.Write(c.bytes))
		wantCode(t, errorOn(socket), c.code, c.want)
	}
}

func TestEncryptionRequestsInEitherOrderOnce(t *testing.T) {
	f := start(t, alice(), describe)
	for _, codes := range [][]uint32{{sslRequestCode, gssRequestCode}, {gssRequestCode, sslRequestCode}} {
		socket := f.dial()
		for _, code := range codes {
			must(socket.Write(packet(code, "")))
			if answer := must(io.ReadAll(io.LimitReader(socket, 1))); string(answer) != "N" {
				t.Fatalf("request %d was answered with %q", code, answer)
			}
		}
		must(socket.Write(packet(codes[0], "")))
		wantCode(t, errorOn(socket), "08P01", "already negotiated")
	}
}

func TestDirectTLSNeedsALPNAndACertificate(t *testing.T) {
	wantCode(t, errorOn(start(t, aliceWithTLS(t), describe).dialTLS()), "08P01", "ALPN")
	if err := start(t, alice(), describe).dialTLS(alpnProtocol).Handshake(); err == nil {
		t.Error("TLS without a certificate")
	}
}

func TestProtocolNegotiation(t *testing.T) {
	f := start(t, alice(), describe)
	offer := &pgproto3.AuthenticationSASL{AuthMechanisms: []string{mechanismPlain}}
	for _, c := range []struct {
		hello []byte
		want  pgproto3.BackendMessage
	}{
		{packet(3<<16, asAlice), offer},
		{packet(3<<16|2, asAlice), offer},
		{
			packet(3<<16|9999, asAlice),
			&pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: 3<<16 | 2, UnrecognizedOptions: []string{}},
		},
		{
			packet(3<<16, "_pq_.x\x00\x00"+asAlice),
			&pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: 3 << 16, UnrecognizedOptions: []string{"_pq_.x"}},
		},
	} {
		socket := f.dial()
		must(socket.Write(c.hello))
		if got := must(pgproto3.NewFrontend(socket, socket).Receive()); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q got %#v", c.hello, got)
		}
	}
}

// scriptedSocket plays back a client's bytes and drops the server's.
type scriptedSocket struct {
	net.Conn
	script io.Reader
}

func (s scriptedSocket) Read(p []byte) (int, error)     { return s.script.Read(p) }
func (scriptedSocket) Write(p []byte) (int, error)      { return len(p), nil }
func (scriptedSocket) Close() error                     { return nil }
func (scriptedSocket) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (scriptedSocket) SetDeadline(time.Time) error      { return nil }
func (scriptedSocket) SetWriteDeadline(time.Time) error { return nil }

func FuzzStartup(f *testing.F) {
	hello := packet(3<<16|2, "_pq_.x\x00y\x00"+asAlice)
	for _, opening := range [][]byte{
		nil,
		packet(sslRequestCode, ""),
		packet(gssRequestCode, ""),
		packet(cancelRequestCode, "12345678"),
		{tlsHandshakeRecord, 3, 1},
	} {
		f.Add(opening, hello, false)
	}
	first := must((&pgproto3.SASLInitialResponse{AuthMechanism: mechanismPlain, Data: []byte("n,,n=,r=x")}).Encode(nil))
	f.Add(hello, must((&pgproto3.SASLResponse{Data: []byte("c=biws,r=x,p=AAAA")}).Encode(first)), false)
	for _, message := range []pgproto3.FrontendMessage{
		&pgproto3.Query{},
		&pgproto3.Parse{ParameterOIDs: []uint32{1}},
		&pgproto3.Bind{Parameters: [][]byte{{1}}},
		&pgproto3.FunctionCall{Arguments: [][]byte{{1}}},
	} {
		f.Add(hello, must(message.Encode(nil)), true)
	}
	policy := must(NewPolicy(aliceWithTLS(f)))

	f.Fuzz(func(t *testing.T, opening, rest []byte, local bool) {
		core, panics := observer.New(zap.ErrorLevel)
		server := New(zap.New(core), policy)
		socket := scriptedSocket{script: io.MultiReader(bytes.NewReader(opening), bytes.NewReader(rest))}
		server.run(t.Context(), server.admit(socket, local), func(ctx context.Context, c *Conn) {
			if !local {
				t.Error("logged in without the password")
			}
			describe(ctx, c)
		})
		if stats := server.Stats(); stats.Logins != 0 || stats.Connections != 0 || panics.Len() != 0 {
			t.Errorf("ended with %+v and the panics %v", stats, panics.All())
		}
	})
}
