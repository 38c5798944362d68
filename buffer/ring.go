package buffer

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	maxChunk = 1 << 20
	// minSharedChunk is the largest page size of any supported machine.
	minSharedChunk = 64 << 10
)

// ring has the newest bytes of the log. It lives in a memory file, outside
// the garbage collector's view, so that sendfile can pass its pages to sockets
// by reference.
//
// The ring does not know where the log ends: callers read only bytes that were
// appended, and check afterwards that these were not retracted.
type ring struct {
	memory    []byte
	fd        int // -1 for a ring too small to lend from
	chunkSize lsn
	chunks    []chunk
}

// chunk is the unit of reuse. Readers hold its lock for one copy or one
// non-blocking system call, and the writer takes it once per lap.
type chunk struct {
	mu       sync.RWMutex
	from, to lsn // the positions that it serves
	lent     atomic.Bool
}

func newRing(size int64) (*ring, error) {
	// A power of two that gives at least eight chunks, so that reusing one drops little.
	chunkSize := min(maxChunk, int64(1)<<(bits.Len64(uint64(size/8))-1))
	r := &ring{fd: -1, chunkSize: lsn(chunkSize), chunks: make([]chunk, size/chunkSize)}
	size -= size % chunkSize
	if chunkSize < minSharedChunk {
		r.memory = make([]byte, size)
		return r, nil
	}
	fd, err := unix.MemfdCreate("walproxy-ring", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating the memory ring: %w", err)
	}
	err = unix.Ftruncate(fd, size)
	if err == nil {
		r.memory, err = unix.Mmap(fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		_ = unix.Close(fd) // nothing depends on it
		return nil, fmt.Errorf("mapping a memory ring of %d bytes: %w", size, err)
	}
	// A hole punched in part of a huge page may zero it in place, under a socket.
	// The advice fails only on kernels that have no huge pages.
	_ = unix.Madvise(r.memory, unix.MADV_NOHUGEPAGE)
	r.fd = fd
	return r, nil
}

func (r *ring) close() {
	if r.fd >= 0 {
		// Nothing depends on either.
		_ = unix.Munmap(r.memory)
		_ = unix.Close(r.fd)
		r.fd = -1
	}
}

// populate takes a range's page faults in one call, so that commits do not take
// them one by one. It changes no byte, and before Linux 5.14 it fails harmlessly.
func (r *ring) populate(offset, size int64) {
	if r.fd >= 0 {
		_ = unix.Madvise(r.memory[offset:][:size], unix.MADV_POPULATE_WRITE)
	}
}

// warm populates the whole ring, unless ctx ends first.
func (r *ring) warm(ctx context.Context) {
	for i := 0; i < len(r.chunks) && ctx.Err() == nil; i++ {
		r.populate(int64(i)*int64(r.chunkSize), int64(r.chunkSize))
	}
}

// locate returns the chunk for a position and the position's offset in memory.
func (r *ring) locate(at lsn) (*chunk, int64) {
	offset := at % lsn(len(r.memory))
	return &r.chunks[offset/r.chunkSize], int64(offset)
}

func (c *chunk) serves(at lsn) bool { return c.from <= at && at < c.to }

// write stores p at the log's end, over the oldest bytes.
func (r *ring) write(p []byte, at lsn) error {
	for len(p) > 0 {
		c, offset := r.locate(at)
		if !c.serves(at) {
			if err := r.reuse(c, offset, at, at-at%r.chunkSize+r.chunkSize); err != nil {
				return err
			}
		}
		n := copy(r.memory[offset:offset+int64(c.to-at)], p)
		p = p[n:]
		at += lsn(n)
	}
	return nil
}

// reuse gives a chunk new positions. If sockets may still refer to its pages,
// they keep them and the ring gets fresh ones.
func (r *ring) reuse(c *chunk, offset int64, from, to lsn) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lent.Load() {
		size := int64(r.chunkSize)
		start := offset - offset%size
		if err := unix.Fallocate(r.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, size); err != nil {
			return fmt.Errorf("renewing the memory ring's pages: %w", err)
		}
		c.lent.Store(false)
		r.populate(start, size)
	}
	c.from, c.to = from, to
	return nil
}

// keepBelow forgets the bytes from a position on, for a fork. Some of them may
// have been lent, so the chunk that is cut moves to fresh pages.
func (r *ring) keepBelow(at lsn) error {
	var kept []byte
	from := at
	for i := range r.chunks {
		c := &r.chunks[i]
		if c.to <= at {
			continue
		}
		if c.from < at {
			from = c.from
			r.view(from, int(at-from), func(p []byte, _ *chunk, _ int64) { kept = slices.Clone(p) })
		}
		if err := r.reuse(c, int64(i)*int64(r.chunkSize), 0, 0); err != nil {
			return err
		}
	}
	if kept == nil {
		return nil
	}
	// Readers may want these bytes already, so they must be in place before the chunk serves them.
	c, offset := r.locate(from)
	copy(r.memory[offset:], kept)
	return r.reuse(c, offset, from, from-from%r.chunkSize+r.chunkSize)
}

// view calls use with up to size bytes at a position, if the ring has it. The
// bytes are valid during the call.
func (r *ring) view(at lsn, size int, use func(p []byte, c *chunk, offset int64)) bool {
	c, offset := r.locate(at)
	c.mu.RLock()
	defer c.mu.RUnlock()
	if !c.serves(at) {
		return false
	}
	use(r.memory[offset:offset+min(int64(size), int64(c.to-at))], c, offset)
	return true
}
