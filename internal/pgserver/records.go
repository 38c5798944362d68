package pgserver

import (
	"net"
	"sync"
)

const (
	// recordSize is the most plain text in a TLS record.
	recordSize = 16 << 10
	// gatherSize has room for four full records and a few small ones.
	gatherSize = 4*recordSize + 1<<10
)

// gatherings are taken only while writing, so an idle client costs none.
var gatherings = sync.Pool{New: func() any { return new([gatherSize]byte) }}

// recordWriter lies beneath TLS, which would spend a system call, a packet and
// the client's wake-up on every record. While gathering, it writes several at once.
type recordWriter struct {
	net.Conn

	mu   sync.Mutex // TLS also writes while it reads
	held []byte     // nil unless gathering
}

// NetConn returns the connection beneath, as tls.Conn's does.
func (w *recordWriter) NetConn() net.Conn { return w.Conn }

func (w *recordWriter) Write(record []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.held == nil {
		return w.Conn.Write(record)
	}
	if len(w.held)+len(record) > cap(w.held) {
		if _, err := w.Conn.Write(w.held); err != nil {
			return 0, err
		}
		w.held = w.held[:0]
	}
	w.held = append(w.held, record...)
	return len(record), nil
}

// gather writes p through the TLS above, and returns once all of its records are written.
func (w *recordWriter) gather(encrypted net.Conn, p []byte) error {
	room := gatherings.Get().(*[gatherSize]byte)
	defer gatherings.Put(room)
	w.mu.Lock()
	w.held = room[:0]
	w.mu.Unlock()

	_, err := encrypted.Write(p)

	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		_, err = w.Conn.Write(w.held)
	}
	w.held = nil
	return err
}

// WriteFrames is NetConn's Write, under the same rules, but cheaper for a large write under TLS.
func (c *Conn) WriteFrames(frames []byte) error {
	if c.records != nil && len(frames) > recordSize {
		return c.records.gather(c.netConn, frames)
	}
	_, err := c.netConn.Write(frames)
	return err
}
