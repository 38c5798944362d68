package simdisk

import (
	"io"
	"io/fs"
	"math/rand/v2"
	"syscall"
)

// inode is a file's content, in the page cache and on the disk.
type inode struct {
	sector        int
	cache, stored []byte
	dirty         []bool // by sector
	// failures counts failed write-backs, and reported those that some open file has heard of.
	failures, reported int
}

func grow[T any](s []T, size int) []T {
	if size <= len(s) {
		return s
	}
	return append(s, make([]T, size-len(s))...)
}

func (n *inode) span(sector int) (from, to int) {
	return sector * n.sector, min((sector+1)*n.sector, len(n.cache))
}

func (n *inode) write(p []byte, offset int, random *rand.Rand) {
	end := offset + len(p)
	n.cache = grow(n.cache, end)
	n.dirty = grow(n.dirty, (end+n.sector-1)/n.sector)
	for i := offset / n.sector; i*n.sector < end; i++ {
		if n.dirty[i] && random.IntN(4) == 0 { // the kernel wrote the earlier version back by itself
			n.store(i)
		}
		n.dirty[i] = true
	}
	copy(n.cache[offset:], p)
}

func (n *inode) store(sector int) {
	from, to := n.span(sector)
	n.stored = grow(n.stored, to)
	copy(n.stored[from:to], n.cache[from:to])
}

func (n *inode) storeAll() {
	n.stored = grow(n.stored, len(n.cache))
	for i, dirty := range n.dirty {
		if dirty {
			n.store(i)
		}
	}
	clear(n.dirty)
}

// storeSome stores none, some, most or all of the dirty sectors, and marks them all clean.
func (n *inode) storeSome(random *rand.Rand) {
	eighths := [...]int{0, 4, 6, 7, 8}[random.IntN(5)]
	for i, dirty := range n.dirty {
		if dirty && random.IntN(8) < eighths {
			n.store(i)
		}
	}
	clear(n.dirty)
}

func (n *inode) losePower(random *rand.Rand) {
	n.storeSome(random)
	n.cache = append(n.cache[:0], n.stored...)
	n.dirty = n.dirty[:(len(n.cache)+n.sector-1)/n.sector]
	n.failures = 0
	n.reported = 0
}

// evict reads some clean sectors from the disk again.
func (n *inode) evict(random *rand.Rand) {
	for i, dirty := range n.dirty {
		if from, to := n.span(i); !dirty && random.IntN(8) == 0 {
			clear(n.cache[from:to])
			copy(n.cache[from:to], n.stored[min(from, len(n.stored)):])
		}
	}
}

type file struct {
	disk     *Disk
	node     *inode
	name     string
	writable bool
	closed   bool
	reported int // how many of the inode's failures this file need not report
}

func (f *file) begin(op Op) error {
	err := f.disk.before(op, f.name)
	if f.closed {
		return failure(op, f.name, fs.ErrClosed)
	}
	return err
}

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.begin(Read); err != nil {
		return 0, err
	}
	n := copy(p, f.node.cache[min(int(offset), len(f.node.cache)):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	if !f.writable {
		return 0, failure(Write, f.name, syscall.EBADF)
	}
	op := Write
	if int(offset)+len(p) > len(f.node.cache) {
		op = Grow
	}
	err := f.begin(op)
	if err != nil && len(p) > 0 { // it gets as far as some sector's start
		end := int(offset) + f.disk.random.IntN(len(p))
		p = p[:max(0, end-end%f.node.sector-int(offset))]
	}
	if len(p) == 0 || f.closed {
		return 0, err
	}
	f.node.write(p, int(offset), f.disk.random)
	return len(p), err
}

func (f *file) Sync() error {
	err := f.begin(Sync)
	node := f.node
	switch {
	case f.closed:
		return err
	case err != nil:
		node.storeSome(f.disk.random)
		node.failures++
	default:
		node.storeAll()
	}
	if err == nil && f.reported < node.failures {
		err = failure(Sync, f.name, syscall.EIO)
	}
	f.reported = node.failures
	node.reported = node.failures
	if f.disk.Synced != nil {
		f.disk.Synced(f.name)
	}
	return err
}

func (f *file) Size() (int64, error) { return int64(len(f.node.cache)), nil }

func (f *file) Close() error {
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	f.disk.openFiles--
	return nil
}
