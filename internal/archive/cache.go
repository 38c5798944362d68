package archive

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// cacheChunks and maxFetches bound the memory for all clients together.
	cacheChunks = 48
	maxFetches  = 32
	// readAhead hides two round trips of 25 ms, for a manifest and a chunk, at about 500 MB/s.
	readAhead = 24
	// staleAfter is how long a chunk waits for its client before read-ahead may replace it.
	staleAfter = 2 * time.Second

	maxManifests = 64
	maxCorrupt   = 32
)

// Cache serves archived WAL to any number of clients from a fixed set of
// chunks. Clients copy out of it and pin nothing while they write, so a
// stalled one keeps no chunk from the others.
type Cache struct {
	// WAL comes from store, and what that cannot give from command. Either may be nil.
	store   *Store
	command *restoreCommand
	logger  *zap.Logger
	lookups singleflight.Group

	servedBytes, failures atomic.Uint64

	mu        sync.Mutex
	cursors   int
	ctx       context.Context // of the fetches; it ends with the last cursor
	cancel    context.CancelFunc
	shelf     *shelf // it goes with ctx
	chunks    map[place]*chunk
	fetches   int
	freed     chan struct{} // closed when a chunk or a fetch may be had
	manifests map[string]*manifest
	corrupt   map[place]string
}

// place names a chunk.
type place struct {
	segment string
	index   int
}

type chunk struct {
	data   []byte
	err    error
	loaded chan struct{}

	// Guarded by Cache.mu. pins counts its fetch and the clients that wait for it or copy from it.
	pins  int
	used  time.Time
	spent bool // a client has read it to the end
}

func newCache(store *Store, command *restoreCommand, logger *zap.Logger) *Cache {
	return &Cache{
		store:     store,
		command:   command,
		logger:    logger,
		chunks:    map[place]*chunk{},
		manifests: map[string]*manifest{},
		corrupt:   map[place]string{},
	}
}

// open and close count cursors. Without any, the cache has no memory and makes no requests.
func (c *Cache) open() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cursors++
	if c.cursors == 1 {
		c.ctx, c.cancel = context.WithCancel(context.Background())
		c.shelf = newShelf(c.ctx, c.command)
	}
}

func (c *Cache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cursors--
	if c.cursors == 0 {
		c.cancel()
		clear(c.chunks)
		clear(c.manifests)
	}
}

// pin returns a chunk that is loaded or on its way, or else a channel to wait on before trying again.
func (c *Cache) pin(layout wal.Layout, at place) (*chunk, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if pinned := c.find(layout, at, true); pinned != nil {
		pinned.pins++
		pinned.used = time.Now()
		return pinned, nil
	}
	if c.freed == nil {
		c.freed = make(chan struct{})
	}
	return nil, c.freed
}

// unpin wakes the clients that wait for room. It needs mu.
func (c *Cache) unpin(pinned *chunk) {
	pinned.pins--
	if c.freed != nil {
		close(c.freed)
		c.freed = nil
	}
}

// finish is unpin for a client, which says whether it has read the chunk to its end.
func (c *Cache) finish(pinned *chunk, spent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pinned.spent = spent
	c.unpin(pinned)
}

// prefetch reports false if there is no room to spare.
func (c *Cache) prefetch(layout wal.Layout, at place) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.find(layout, at, false)
	if found != nil {
		found.used = time.Now()
		found.spent = false
	}
	return found != nil
}

// find starts a fetch if need be. It returns nil if there is no room for one. It needs mu.
//
// A request is urgent if a client waits for it. Read-ahead is not: it leaves
// some fetches to clients, and stands back while any of them waits for room.
func (c *Cache) find(layout wal.Layout, at place, urgent bool) *chunk {
	if found := c.chunks[at]; found != nil {
		return found
	}
	if c.fetches == maxFetches || (!urgent && (c.fetches >= readAhead || c.freed != nil)) {
		return nil
	}
	fresh := &chunk{loaded: make(chan struct{}), pins: 1}
	if len(c.chunks) == cacheChunks {
		fresh.data = c.evict(urgent)
		if fresh.data == nil {
			return nil
		}
	}
	c.chunks[at] = fresh
	c.fetches++
	go c.fetch(c.ctx, c.shelf, layout, at, fresh)
	return fresh
}

// evict returns the buffer of the chunk that will be missed least. Read-ahead
// takes none that a client is about to read, or the clients would thrash.
func (c *Cache) evict(urgent bool) []byte {
	var victim *chunk
	var victimAt place
	stale := time.Now().Add(-staleAfter)
	unwanted := func(k *chunk) bool { return k.spent || k.used.Before(stale) }
	// An unwanted chunk goes before a wanted one, and otherwise the one used longer ago.
	goesBefore := func(a, b *chunk) bool {
		if unwanted(a) != unwanted(b) {
			return unwanted(a)
		}
		return a.used.Before(b.used)
	}
	for at, k := range c.chunks {
		if k.pins > 0 || (!urgent && !unwanted(k)) {
			continue
		}
		if victim == nil || goesBefore(k, victim) {
			victim, victimAt = k, at
		}
	}
	if victim == nil {
		return nil
	}
	delete(c.chunks, victimAt)
	return victim.data
}

func (c *Cache) fetch(ctx context.Context, restored *shelf, layout wal.Layout, at place, into *chunk) {
	if into.data == nil {
		into.data = make([]byte, chunkSize, maxFrame) // the decoder is faster with room to spare
	}
	err := c.read(ctx, restored, layout, at, into.data)
	c.mu.Lock()
	defer c.mu.Unlock()
	into.err = err
	if err == nil {
		delete(c.corrupt, at)
	} else if c.chunks[at] == into {
		// The next client tries afresh: an operator may have put a good copy there.
		delete(c.chunks, at)
		delete(c.manifests, at.segment)
	}
	c.fetches--
	c.unpin(into)
	close(into.loaded)
}

// read fills p with a chunk. It gives ErrNotFound only if every source has said so.
func (c *Cache) read(ctx context.Context, restored *shelf, layout wal.Layout, at place, p []byte) error {
	if c.store == nil || restored.has(at.segment) {
		return restored.read(layout, at, p)
	}
	storeErr := c.readStore(ctx, layout, at, p)
	if storeErr == nil || c.command == nil {
		return storeErr
	}
	err := restored.read(layout, at, p)
	if errors.Is(err, ErrNotFound) {
		return storeErr
	}
	return err
}

func (c *Cache) readStore(ctx context.Context, layout wal.Layout, at place, p []byte) error {
	m, err := c.manifest(ctx, layout, at.segment)
	if err != nil {
		return err
	}
	return c.store.read(ctx, m, at.index, at.index+1, p, func(plain []byte, _ int) error {
		copy(p, plain) // as a rule they are one buffer, and this costs nothing
		return nil
	})
}

func (c *Cache) manifest(ctx context.Context, layout wal.Layout, segment string) (*manifest, error) {
	for {
		found, err, _ := c.lookups.Do(segment, func() (any, error) { return c.lookUp(ctx, layout, segment) })
		if errors.Is(err, context.Canceled) && ctx.Err() == nil { // it shared the lookup of clients that have left
			continue
		}
		return found.(*manifest), err
	}
}

func (c *Cache) lookUp(ctx context.Context, layout wal.Layout, segment string) (m *manifest, err error) {
	c.mu.Lock()
	m = c.manifests[segment]
	c.mu.Unlock()
	if m != nil {
		return m, nil
	}
	m, err = c.store.manifest(ctx, layout, segment)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.manifests) == maxManifests {
		clear(c.manifests)
	}
	c.manifests[segment] = m
	return m, nil
}

// noteFailure counts a chunk that a client could not have, and names a corrupt one until it has been read again.
func (c *Cache) noteFailure(at place, err error) {
	if errors.Is(err, ErrNotFound) {
		return
	}
	c.failures.Add(1)
	if !disk.IsDamage(err) {
		c.logger.Warn("cannot read from the archive", zap.Error(err))
		return
	}
	c.mu.Lock()
	_, known := c.corrupt[at]
	if len(c.corrupt) < maxCorrupt {
		c.corrupt[at] = err.Error()
	}
	c.mu.Unlock()
	if !known {
		c.logger.Error("an archived object is corrupt and will not be served", zap.Error(err))
	}
}

func (c *Cache) corruptObjects() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return append([]string{}, slices.Compact(slices.Sorted(maps.Values(c.corrupt)))...)
}
