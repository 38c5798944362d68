package daemon

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/net/netutil"
)

// maxHTTPConnections bounds the descriptors of one listener. More callers wait in the kernel's queue.
const maxHTTPConnections = 32

// While every place is taken, a connection has this long to send its request, and to have had its answer.
// With the usual timeouts, a thousand silent ones in the queue would keep a health check out for minutes.
const (
	crowdedReadTime   = 100 * time.Millisecond
	crowdedAnswerTime = 2 * time.Second
)

// ListenHTTP opens a port for ServeHTTP.
func ListenHTTP(ctx context.Context, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return netutil.LimitListener(listener, maxHTTPConnections), nil
}

// ServeHTTP answers until ctx ends. Each connection gets one request, so none keeps a place while idle.
func ServeHTTP(ctx context.Context, listener net.Listener, handler http.Handler, logger *zap.Logger) error {
	callers := httpCallers{since: map[net.Conn]time.Time{}}
	server := &http.Server{
		Handler: handler, ErrorLog: zap.NewStdLog(logger), ConnState: callers.track, MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second,
	}
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// httpCallers are the open connections of one listener.
type httpCallers struct {
	mu    sync.Mutex
	since map[net.Conn]time.Time
	timer *time.Timer // calls hurry
}

func (c *httpCallers) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state == http.StateClosed {
		delete(c.since, conn)
	}
	if state != http.StateNew {
		return
	}
	c.since[conn] = time.Now()
	if len(c.since) < maxHTTPConnections {
		return
	}
	if c.timer == nil {
		c.timer = time.AfterFunc(crowdedReadTime, c.hurry)
	}
	c.timer.Reset(crowdedReadTime)
}

// hurry frees places once all have been taken for crowdedReadTime, with no newcomer.
func (c *httpCallers) hurry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.since) < maxHTTPConnections {
		return
	}
	for conn, since := range c.since {
		switch age := time.Since(since); {
		case age >= crowdedAnswerTime: // its handler may hang, on a disk that does
			delete(c.since, conn)
			go conn.Close() // TLS may wait to write its closing alert
		case age >= crowdedReadTime:
			_ = conn.SetReadDeadline(time.Now()) // which does not disturb an answer
		}
	}
	c.timer.Reset(crowdedReadTime)
}
