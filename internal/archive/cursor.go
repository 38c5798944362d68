package archive

import "github.com/walproxy/walproxy/internal/wal"

// Cursor reads archived WAL for one client, from one goroutine.
type Cursor struct {
	cache  *Cache
	layout wal.Layout
	wait   func(ready <-chan struct{}) error
	// ahead is the start of the chunk from which it last read ahead.
	ahead lsn
}

// NewCursor returns a Cursor that calls wait to block. An error from wait ends the read.
func (c *Cache) NewCursor(layout wal.Layout, wait func(ready <-chan struct{}) error) *Cursor {
	c.open()
	return &Cursor{cache: c, layout: layout, wait: wait}
}

// Close must be called once.
func (r *Cursor) Close() { r.cache.close() }

// Read fills p with WAL from the segments that history names. It reads ahead no
// further than limit. A corrupt object gives a disk.DamageError, and a missing one ErrNotFound.
func (r *Cursor) Read(p []byte, at lsn, history wal.History, limit lsn) error {
	for len(p) > 0 {
		n, err := r.copyChunk(p, r.locate(at, history), int(at%chunkSize))
		if err != nil {
			return err
		}
		r.readAheadFrom(at-at%chunkSize, history, limit)
		p = p[n:]
		at += lsn(n)
	}
	return nil
}

func (r *Cursor) locate(at lsn, history wal.History) place {
	return place{segment: history.SegmentFile(r.layout, at), index: int(r.layout.Offset(at) / chunkSize)}
}

// readAheadFrom asks for the chunks after the one at start, once, while the cache has room.
func (r *Cursor) readAheadFrom(start lsn, history wal.History, limit lsn) {
	if start == r.ahead {
		return
	}
	r.ahead = start
	for next := start + chunkSize; next < limit && next <= start+readAhead*chunkSize; next += chunkSize {
		if !r.cache.prefetch(r.layout, r.locate(next, history)) {
			return
		}
	}
}

// copyChunk waits for a chunk, and copies as much of it as fits.
func (r *Cursor) copyChunk(p []byte, at place, offset int) (n int, err error) {
	pinned, freed := r.cache.pin(r.layout, at)
	for pinned == nil {
		if err := r.wait(freed); err != nil {
			return 0, err
		}
		pinned, freed = r.cache.pin(r.layout, at)
	}
	defer func() { r.cache.finish(pinned, offset+n == chunkSize) }()
	if err := r.wait(pinned.loaded); err != nil {
		return 0, err
	}
	if pinned.err != nil {
		r.cache.noteFailure(at, pinned.err)
		return 0, pinned.err
	}
	n = copy(p, pinned.data[offset:])
	r.cache.servedBytes.Add(uint64(n))
	return n, nil
}
