package pgserver

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/jackc/pgerrcode"
	"github.com/xdg-go/scram"

	"github.com/walproxy/walproxy/internal/config"
)

const alpnProtocol = "postgresql"

func (p *Policy) loadTLS(files config.TLS) error {
	certificate, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	if err != nil {
		return fmt.Errorf("tls.cert_file %s with tls.key_file %s: %w", files.CertFile, files.KeyFile, err)
	}
	leaf, err := x509.ParseCertificate(certificate.Certificate[0])
	if err != nil {
		return fmt.Errorf("tls.cert_file %s: %w", files.CertFile, err)
	}
	p.tls = &tls.Config{
		Certificates:           []tls.Certificate{certificate},
		MinVersion:             tls.VersionTLS12,
		NextProtos:             []string{alpnProtocol},
		SessionTicketsDisabled: true, // libpq never resumes
	}
	// The library hashes the peer's certificate, but the binding is to ours.
	// It fails for signatures with no hash to use (Ed25519), which leaves
	// channel binding off the offer.
	p.binding, _ = scram.NewTLSServerEndpointBinding(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{leaf}})

	if files.ClientCAFile == "" {
		return nil
	}
	authorities, err := os.ReadFile(files.ClientCAFile)
	if err != nil {
		return fmt.Errorf("tls.client_ca_file: %w", err)
	}
	p.tls.ClientAuth = tls.VerifyClientCertIfGiven
	p.tls.ClientCAs = x509.NewCertPool()
	if !p.tls.ClientCAs.AppendCertsFromPEM(authorities) {
		return fmt.Errorf("tls.client_ca_file %s holds no PEM certificate", files.ClientCAFile)
	}
	return nil
}

// Certificate returns the one that tls.cert_file names.
func (p *Policy) Certificate() (*tls.Certificate, error) {
	if p.tls == nil {
		return nil, errors.New("tls.cert_file is not set")
	}
	return &p.tls.Certificates[0], nil
}

func (l *login) offersTLS() bool { return l.policy.tls != nil && !l.conn.Local }

func (l *login) startNegotiatedTLS() error {
	if _, err := l.conn.netConn.Write([]byte{'S'}); err != nil {
		return err
	}
	return l.handshake(l.conn.netConn)
}

func (l *login) startDirectTLS() error {
	c := l.conn
	if !l.offersTLS() {
		return errors.New("the client began a TLS handshake, but TLS is not configured")
	}
	hello, _ := c.in.Peek(c.in.Buffered())
	if err := l.handshake(&replayConn{Conn: c.netConn, unread: bytes.Clone(hello)}); err != nil {
		return err
	}
	// Without ALPN this could be a client of another protocol, redirected here.
	if c.tlsState().NegotiatedProtocol != alpnProtocol {
		return Errorf(pgerrcode.ProtocolViolation,
			"a direct TLS connection must negotiate the ALPN protocol %q", alpnProtocol)
	}
	return nil
}

func (l *login) handshake(socket net.Conn) error {
	records := &recordWriter{Conn: socket}
	encrypted := tls.Server(records, l.policy.tls)
	if err := encrypted.Handshake(); err != nil {
		return fmt.Errorf("TLS handshake: %w", err)
	}
	l.conn.netConn = encrypted
	l.conn.records = records
	l.conn.in.Reset(encrypted)
	return nil
}

// replayConn gives back bytes that were read to recognise a TLS handshake.
type replayConn struct {
	net.Conn
	unread []byte
}

// NetConn returns the connection beneath, as tls.Conn's does.
func (r *replayConn) NetConn() net.Conn { return r.Conn }

func (r *replayConn) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		return r.Conn.Read(p)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
