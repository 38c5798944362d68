package pgserver

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
)

func TestLimitsRefuseLoginsButNotCancelRequests(t *testing.T) {
	for want, limits := range map[string]config.Limits{
		"max_connections": {MaxConnections: 1},
		"max_logins":      {MaxLogins: 1},
	} {
		var cancels atomic.Int32
		access := aliceWithTLS(t)
		access.Limits = limits
		f := start(t, access, func(ctx context.Context, c *Conn) {
			c.OnCancel(func() { cancels.Add(1) })
			describe(ctx, c)
		})
		client := must(f.connect("sslmode=require"))
		silent := f.dial()
		eventually(t, "the silent client is logging in", func() bool { return f.Stats().Logins == 1 })

		_, err := f.connect("sslmode=require")
		wantCode(t, err, "53300", want)
		check(t, client.CancelRequest(t.Context()))
		eventually(t, "the cancel request arrives", func() bool { return cancels.Load() == 1 })
		who(t, client)

		check(t, errors.Join(client.Close(t.Context()), silent.Close()))
		eventually(t, "both have left", func() bool { return f.Stats() == Stats{Refused: 1} })
		who(t, must(f.connect("")))
	}
}

func TestAThousandClientsMayLogInAtOnce(t *testing.T) {
	f := start(t, alice(), describe)
	for i := range 1000 {
		socket := f.dial()
		must(socket.Write(packet(pgproto3.ProtocolVersion30, asAlice)))
		if _, asked := must(pgproto3.NewFrontend(socket, socket).Receive()).(*pgproto3.AuthenticationSASL); !asked {
			t.Fatalf("client %d was not asked for its password", i)
		}
	}
	who(t, must(f.connect("")))
}

func TestFloodIsRefusedAtOnce(t *testing.T) {
	access := alice()
	access.Limits.MaxLogins = 1
	f := start(t, access, describe)
	f.dial()
	f.overflow.taken.Add(maxOverflow)
	defer f.overflow.taken.Add(-maxOverflow)
	wantCode(t, errorOn(f.dial()), "53300", "max_logins")
}

func TestLoginTimeoutEndsOnlyLogins(t *testing.T) {
	access := alice()
	access.Limits.LoginTimeout = 2 * time.Second
	f := start(t, access, describe)
	client := must(f.connect(""))
	wantCode(t, errorOn(f.dial()), "57014", "login_timeout")
	who(t, client)
}

func TestCancelNeedsTheKey(t *testing.T) {
	for version, keyLength := range map[string]int{"3.0": 4, "3.2": 32} {
		var cancels atomic.Int32
		conns := make(chan *Conn, 1)
		f := start(t, alice(), func(ctx context.Context, c *Conn) {
			c.OnCancel(func() { cancels.Add(1) })
			conns <- c
			describe(ctx, c)
		})
		client := must(f.connect("max_protocol_version=" + version))
		request := func(key []byte, want int32) {
			socket := f.dial()
			must(socket.Write(must((&pgproto3.CancelRequest{ProcessID: client.PID(), SecretKey: key}).Encode(nil))))
			answer := must(io.ReadAll(socket))
			if len(answer) != 0 || cancels.Load() != want || len(client.SecretKey()) != keyLength {
				t.Fatalf("protocol %s, key %x: answer %q and %d cancels", version, key, answer, cancels.Load())
			}
		}
		request(nil, 0)
		request(append([]byte{^client.SecretKey()[0]}, client.SecretKey()[1:]...), 0)
		request(client.SecretKey(), 1)
		(<-conns).OnCancel(nil)
		request(client.SecretKey(), 1)
	}
}

func TestIDsWrapAroundLiveOnes(t *testing.T) {
	r := newRegistry()
	r.lastID = math.MaxInt32 - 1
	r.conns[lowestID] = &Conn{}
	var last, wrapped Conn
	r.add(&last)
	r.add(&wrapped)
	if last.ID != math.MaxInt32 || wrapped.ID != lowestID+1 {
		t.Errorf("got %d and %d", last.ID, wrapped.ID)
	}
}

func TestShutdown(t *testing.T) {
	var returned atomic.Int32
	f := start(t, alice(), func(ctx context.Context, c *Conn) {
		defer returned.Add(1)
		if c.ApplicationName() == "stubborn" {
			describe(ctx, c)
		} else if c.Ready(nil) == nil {
			<-ctx.Done()
			c.Fatal(Errorf("57P01", "goodbye"))
		}
	})
	polite := must(f.connect(""))
	must(f.connect("application_name=stubborn"))
	f.dial()
	eventually(t, "a login is in progress", func() bool { return f.Stats().Logins == 1 })
	f.stop()
	wantCode(t, nextError(polite.Frontend()), "57P01", "goodbye")
	if returned.Load() != 2 || f.Stats().FailedLogins != 0 {
		t.Errorf("%d handlers have returned, with %+v", returned.Load(), f.Stats())
	}
}

type exhaustedListener struct {
	net.Listener
	failures int
}

func (l *exhaustedListener) Accept() (net.Conn, error) {
	l.failures--
	if l.failures >= 0 {
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestSurvivesAcceptErrorsAndPanics(t *testing.T) {
	listener := &exhaustedListener{must(net.Listen("tcp", "127.0.0.1:0")), 3}
	f := startOn(t, listener, alice(), func(ctx context.Context, c *Conn) {
		if c.ApplicationName() == "doomed" {
			panic("bug")
		}
		describe(ctx, c)
	})
	client := must(f.connect(""))
	if _, err := f.connect("application_name=doomed"); err == nil || f.logs.FilterMessageSnippet("panic").Len() != 1 {
		t.Errorf("the panic gave %v and the log %v", err, f.logs.All())
	}
	who(t, client)
}

func TestLocalClientsAreAdminsWithoutLimits(t *testing.T) {
	dir := must(os.MkdirTemp("", "local")) // t.TempDir may be too long for a socket
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	access := aliceWithTLS(t)
	access.TLS.Required = true
	access.Limits.MaxConnections = 1
	f := startOn(t, must(net.Listen("unix", filepath.Join(dir, ".s.PGSQL.5432"))), access, describe)
	for range 2 {
		if got := who(t, must(f.connect("user=anyone password=''"))); got != "anyone admin=true *net.UnixConn" {
			t.Error(got)
		}
	}
	if err := f.ServeLocal(t.Context(), must(net.Listen("tcp", "127.0.0.1:0")), describe); err == nil {
		t.Error("ServeLocal accepted a TCP listener")
	}
}

func TestServeReportsAClosedListener(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	check(t, listener.Close())
	err := New(zap.NewNop(), must(NewPolicy(alice()))).Serve(t.Context(), listener, describe)
	if !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
