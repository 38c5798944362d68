package tap

import (
	"net"
	"sync"

	"github.com/walproxy/walproxy/internal/socket"
)

// outbox is a connection whose writes can be told never to wait: what the
// socket has no room for is kept as a backlog. It lies beneath TLS, which could
// not resume a write that was cut short.
type outbox struct {
	net.Conn
	socket *socket.Socket

	mu      sync.Mutex // TLS also writes while it reads
	queuing bool
	backlog []byte
}

// outboxListener gives each TCP connection an outbox.
type outboxListener struct{ net.Listener }

func (l outboxListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &outbox{Conn: conn, socket: socket.Of(conn)}, nil
}

// outboxOf finds the outbox of a connection that an outboxListener accepted.
func outboxOf(conn net.Conn) *outbox {
	if layer, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return outboxOf(layer.NetConn())
	}
	return conn.(*outbox)
}

// stopWaiting leaves it to the writer to bound the backlog, and to drain it.
func (o *outbox) stopWaiting() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queuing = true
}

func (o *outbox) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.queuing {
		return o.Conn.Write(p)
	}
	written := 0
	if len(o.backlog) == 0 {
		written = o.socket.TryWrite(p)
	}
	o.backlog = append(o.backlog, p[written:]...)
	return len(p), nil
}

func (o *outbox) hasBacklog() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.backlog) > 0
}

// drain waits until the backlog is written. A broken connection shows here.
func (o *outbox) drain() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.backlog) == 0 {
		return nil
	}
	_, err := o.Conn.Write(o.backlog)
	o.backlog = nil
	return err
}
