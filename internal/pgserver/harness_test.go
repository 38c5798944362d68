package pgserver

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/walproxy/walproxy/internal/config"
)

const (
	password = "hunter2"
	patience = 30 * time.Second
)

func TestMain(m *testing.M) {
	// The fuzzing engine leaves a signal handler behind.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func wantCode(t *testing.T, err error, code, text string) {
	t.Helper()
	var got *pgconn.PgError
	if !errors.As(err, &got) || got.Code != code || !strings.Contains(got.Message, text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
}

func alice() config.Access {
	return config.Access{Users: []config.User{{Name: "alice", Password: password}}}
}

func aliceWithTLS(t testing.TB) config.Access {
	access := alice()
	access.TLS.CertFile, access.TLS.KeyFile = selfSigned(t, "server")
	return access
}

func selfSigned(t testing.TB, commonNames ...string) (certFile, keyFile string) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		IPAddresses: []net.IP{{127, 0, 0, 1}},
		NotAfter:    time.Now().Add(time.Hour),
	}
	for _, name := range commonNames {
		template.Subject.ExtraNames = append(template.Subject.ExtraNames,
			pkix.AttributeTypeAndValue{Type: []int{2, 5, 4, 3}, Value: name})
	}
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return write("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))),
		write("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
}

// describe answers every query with a row about the connection.
func describe(_ context.Context, c *Conn) {
	for err := c.Ready(map[string]string{"server_version": "18.0"}); err == nil; {
		var message pgproto3.FrontendMessage
		message, err = c.Receive()
		if err != nil {
			c.Fatal(err)
		} else if _, ok := message.(*pgproto3.Query); ok {
			row := fmt.Sprintf("%s admin=%t %T", c.User.Name, c.User.Admin, c.NetConn())
			err = c.SendRows([]Column{Text("who")}, [][]any{{row}}, "WHO")
			if err == nil {
				err = c.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
			}
		}
	}
}

func who(t *testing.T, client *pgconn.PgConn) string {
	t.Helper()
	results, err := client.Exec(t.Context(), "WHO").ReadAll()
	check(t, err)
	return string(results[0].Rows[0][0])
}

type fixture struct {
	*Server
	t        *testing.T
	listener net.Listener
	logs     *observer.ObservedLogs
	stop     func()
}

func start(t *testing.T, access config.Access, handle func(context.Context, *Conn)) *fixture {
	return startOn(t, must(net.Listen("tcp", "127.0.0.1:0")), access, handle)
}

func startOn(t *testing.T, listener net.Listener, access config.Access, handle func(context.Context, *Conn)) *fixture {
	core, logs := observer.New(zap.DebugLevel)
	f := &fixture{Server: New(zap.New(core), must(NewPolicy(access))), t: t, listener: listener, logs: logs}
	serve := f.Serve
	if listener.Addr().Network() == "unix" {
		serve = f.ServeLocal
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- serve(ctx, listener, handle) }()
	f.stop = sync.OnceFunc(func() {
		cancel()
		err := <-served
		stats := f.Stats()
		if err != nil || stats.Connections+stats.Logins+f.overflow.value()+len(f.registry.conns) != 0 {
			t.Errorf("Serve returned %v with %+v", err, stats)
		}
		for _, entry := range logs.All() {
			if text := fmt.Sprint(entry.Message, entry.ContextMap()); strings.Contains(text, password) {
				t.Errorf("password in the log: %s", text)
			}
		}
	})
	t.Cleanup(f.stop)
	return f
}

// connect logs in as alice without TLS, unless options say otherwise.
func (f *fixture) connect(options string) (*pgconn.PgConn, error) {
	host, port, err := net.SplitHostPort(f.listener.Addr().String())
	if err != nil {
		host = filepath.Dir(f.listener.Addr().String())
		port = "5432"
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	client, err := pgconn.Connect(ctx, fmt.Sprintf("host=%s port=%s user=alice password=%s sslmode=disable %s",
		host, port, password, options))
	if err == nil {
		f.t.Cleanup(func() { _ = client.Conn().Close() })
	}
	return client, err
}

func (f *fixture) dial() net.Conn {
	socket := must(net.Dial("tcp", f.listener.Addr().String()))
	f.t.Cleanup(func() { _ = socket.Close() })
	check(f.t, socket.SetDeadline(time.Now().Add(patience)))
	return socket
}

// nextError reads messages up to an ErrorResponse or the end.
func nextError(frontend *pgproto3.Frontend) error {
	for {
		message, err := frontend.Receive()
		if err != nil {
			return err
		}
		if response, ok := message.(*pgproto3.ErrorResponse); ok {
			return pgconn.ErrorResponseToPgError(response)
		}
	}
}

func errorOn(socket net.Conn) error { return nextError(pgproto3.NewFrontend(socket, socket)) }
