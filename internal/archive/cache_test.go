package archive

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/testbed"
	"github.com/walproxy/walproxy/internal/wal"
)

var firstTimeline = wal.History{Timeline: 1}

func patiently(ready <-chan struct{}) error {
	<-ready
	return nil
}

// testManyClients has more clients than chunks, far apart in a 1 GB segment.
func testManyClients(t *testing.T, s3 *testbed.S3) {
	const size, clients, step = 1 << 30, cacheChunks + 8, 512 << 10
	layout := wal.Layout{SystemID: 7, SegmentSize: size, PageSize: 8192}
	r := newRig(t, s3, layout)
	pattern := sparse(1, 7*chunkSize)
	few, err := newObject(fileOf(firstSegment, pattern), 7)
	must(t, err)
	var stored []byte
	m := manifest{format, 7, firstSegment, size, size, nil}
	for chunk := range chunkCount(size) { // packing all of it would take too long
		packed := few.kept[chunk%len(few.kept)]
		stored = append(stored, packed...)
		m.Frames = append(m.Frames, frame{uint32(len(packed)), disk.Checksum(0, packed)})
	}
	trailer, err := m.trailer()
	must(t, err)
	s3.Put(r.key(firstSegment), append(stored, trailer...))

	cache := newCache(r.Store, nil, zap.NewNop())
	var fetched atomic.Int64
	r.gateway.SetFault(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		cache.mu.Lock()
		if len(cache.chunks) > cacheChunks || cache.fetches > maxFetches {
			t.Errorf("%d chunks and %d fetches", len(cache.chunks), cache.fetches)
		}
		cache.mu.Unlock()
		fetched.Add(1)
		server.ServeHTTP(w, request)
	})
	read := func(cursor *Cursor, p []byte, offset int) {
		if err := cursor.Read(p, size+lsn(offset), firstTimeline, 2*size); err != nil {
			t.Error(err)
		} else if !bytes.Equal(p, pattern[offset%len(pattern):][:len(p)]) {
			t.Errorf("wrong bytes at %d", offset)
		}
	}

	t.Log("a lone client reads ahead, and fetches nothing twice")
	lone := cache.NewCursor(layout, patiently)
	p := make([]byte, step)
	for offset := 0; offset < 4*chunkSize; offset += step {
		read(lone, p, offset)
	}
	bed := testbed.New(t)
	bed.Until("read-ahead", func() bool { return fetched.Load() > 1+4 })
	if got := fetched.Load(); got > 1+4+readAhead {
		t.Errorf("%d requests for 4 chunks", got)
	}

	t.Log("each client reads a little, and stalls")
	var running sync.WaitGroup
	cursors := []*Cursor{lone}
	for client := range clients {
		cursor := cache.NewCursor(layout, patiently)
		cursors = append(cursors, cursor)
		running.Go(func() {
			p := make([]byte, step)
			for i := range 3 {
				read(cursor, p, client*(chunkCount(size)/clients)*chunkSize+i*step)
			}
		})
	}
	running.Wait()
	read(lone, p, size-step)
	for _, cursor := range cursors {
		cursor.Close()
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if len(cache.chunks) > 0 {
		t.Errorf("%d chunks outlive the clients", len(cache.chunks))
	}
}

func testCacheFaults(t *testing.T, s3 *testbed.S3) {
	r := newRig(t, s3, testLayout)
	content := sparse(1, testLayout.SegmentSize)
	cache := newCache(r.Store, nil, zap.NewNop())
	start := lsn(testLayout.SegmentSize)
	p := make([]byte, len(content))
	cursor := cache.NewCursor(testLayout, patiently)
	defer cursor.Close()
	read := func(cursor *Cursor) error { return cursor.Read(p, start, firstTimeline, start) }
	if err := read(cursor); !errors.Is(err, ErrNotFound) {
		t.Fatalf("got %v, want it not found", err)
	}

	good := encode(t, fileOf(firstSegment, content), 7)
	bad := bytes.Clone(good)
	bad[3000]++
	s3.Put(r.key(firstSegment), bad)
	wantError(t, read(cursor), "is damaged: frame 1")
	if named := cache.corruptObjects(); len(named) != 1 || !strings.Contains(named[0], r.key(firstSegment)) {
		t.Errorf("corrupt objects: %q", named)
	}
	if slices.ContainsFunc(p[chunkSize:], func(b byte) bool { return b != 0 }) {
		t.Error("bytes of the corrupt frame were handed out")
	}
	s3.Put(r.key(firstSegment), good)
	must(t, read(cursor))
	if !bytes.Equal(p, content) || len(cache.corruptObjects()) > 0 {
		t.Errorf("a good copy did not mend it: %q", cache.corruptObjects())
	}

	t.Log("a client leaves while the store hangs")
	r.gateway.SetFault(testbed.Hang)
	other := newCache(r.Store, nil, zap.NewNop())
	left := errors.New("left")
	leaver := other.NewCursor(testLayout, func(<-chan struct{}) error { return left })
	wantError(t, read(leaver), "left")
	leaver.Close()
	r.gateway.SetFault(nil)
	next := other.NewCursor(testLayout, patiently)
	defer next.Close()
	must(t, read(next))
}
