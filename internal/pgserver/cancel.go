package pgserver

import (
	"crypto/subtle"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/jackc/pgx/v5/pgproto3"
)

// lowestID is above every process ID of Linux. Merged views show both kinds in one
// column, where neither a join nor pg_terminate_backend may take one for the other.
const lowestID = 1 << 22

// registry gives connections their IDs and finds them for cancel requests.
type registry struct {
	mu     sync.Mutex
	conns  map[uint32]*Conn
	lastID uint32
}

// newRegistry starts at a random ID because clients build temporary slot names
// from theirs, and those should not repeat across restarts or proxies.
func newRegistry() *registry {
	return &registry{conns: map[uint32]*Conn{}, lastID: lowestID + rand.Uint32N(math.MaxInt32-lowestID)}
}

func (r *registry) add(c *Conn) {
	keyLength := 4
	if c.version >= pgproto3.ProtocolVersion32 {
		keyLength = 32
	}
	c.cancelKey = randomBytes(keyLength)

	r.mu.Lock()
	defer r.mu.Unlock()
	for c.ID == 0 || r.conns[c.ID] != nil {
		r.lastID = max(lowestID, r.lastID%math.MaxInt32+1)
		c.ID = r.lastID
	}
	r.conns[c.ID] = c
}

func (r *registry) remove(c *Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, c.ID)
}

// cancel acts on the body of a cancel request: an ID, then a key.
func (r *registry) cancel(request []byte) {
	if len(request) < 4 {
		return
	}
	r.mu.Lock()
	c := r.conns[binary.BigEndian.Uint32(request)]
	r.mu.Unlock()
	if c == nil || subtle.ConstantTimeCompare(c.cancelKey, request[4:]) != 1 {
		return
	}
	if onCancel := c.onCancel.Load(); onCancel != nil && *onCancel != nil {
		(*onCancel)()
	}
}

// OnCancel replaces the function that a matching cancel request calls; nil
// clears it. It runs on the request's goroutine, so a call that is under way
// may finish after it has been replaced.
func (c *Conn) OnCancel(f func()) { c.onCancel.Store(&f) }
