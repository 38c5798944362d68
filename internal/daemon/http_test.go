package daemon

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
)

// countingListener notes the most connections that were open at once.
type countingListener struct {
	net.Listener
	open, most atomic.Int32
}

type countedConn struct {
	net.Conn
	uncount func()
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.most.Store(max(l.most.Load(), l.open.Add(1)))
	return &countedConn{conn, sync.OnceFunc(func() { l.open.Add(-1) })}, nil
}

func (c *countedConn) Close() error {
	c.uncount()
	return c.Conn.Close()
}

// startHTTP answers "ok", but never at /hang, and at /slow only after a crowd would have been hurried.
func startHTTP(t *testing.T) *countingListener {
	listener, err := ListenHTTP(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	counted := &countingListener{Listener: listener}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/hang":
			<-t.Context().Done()
		case "/slow":
			time.Sleep(2 * crowdedReadTime)
		}
		_, _ = io.WriteString(w, "ok")
	})
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := ServeHTTP(t.Context(), counted, handler, zap.NewNop()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(serving.Wait)
	return counted
}

func call(t *testing.T, listener net.Listener, request string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if _, err := io.WriteString(conn, request); err != nil {
		t.Fatal(err)
	}
	return conn
}

// requireAnswer gives up long before the usual timeouts could have cleared a queue.
func requireAnswer(t *testing.T, conn net.Conn) {
	t.Helper()
	_ = conn.SetDeadline(time.Now().Add(25 * time.Second))
	answer, err := io.ReadAll(conn)
	if err != nil || !strings.HasSuffix(string(answer), "\r\n\r\nok") {
		t.Fatalf("the answer is %q: %v", answer, err)
	}
}

func TestACrowdOfHTTPCallersLetsAHealthCheckThrough(t *testing.T) {
	for name, c := range map[string]struct {
		request string
		rounds  int
	}{
		"idle":           {"GET / HTTP/1.1\r\nHost: a\r\n\r\n", 4},
		"silent":         {"", 4},
		"half a header":  {"GET / HTTP/1.1\r\nHo", 4},
		"half a body":    {"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf", 4},
		"never answered": {"GET /hang HTTP/1.1\r\nHost: a\r\n\r\n", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			listener := startHTTP(t)
			for range c.rounds * maxHTTPConnections {
				call(t, listener, c.request)
			}
			requireAnswer(t, call(t, listener, "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"))
			if most := listener.most.Load(); most > maxHTTPConnections {
				t.Errorf("%d connections were open at once", most)
			}
		})
	}
}

func TestACrowdOfHonestHTTPCallersAreAllAnswered(t *testing.T) {
	t.Parallel()
	listener := startHTTP(t)
	var callers []net.Conn
	for range 2 * maxHTTPConnections {
		callers = append(callers, call(t, listener, "GET /slow HTTP/1.1\r\nHost: a\r\n\r\n"))
	}
	for _, conn := range callers {
		requireAnswer(t, conn)
	}
}
