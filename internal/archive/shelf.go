package archive

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// A shelf holds up to maxShelved segments, and beyond the first two no more than shelfBytes.
	maxShelved = 8
	shelfBytes = 128 << 20
	// rememberFailure spares the command a run for each chunk of a segment that it cannot give.
	rememberFailure = time.Second
)

// shelf keeps the segments that restore_command has given lately, since clients read them a chunk at a time.
// It is emptied when its context ends.
type shelf struct {
	ctx     context.Context
	command *restoreCommand

	mu       sync.Mutex
	unpinned sync.Cond
	segments map[string]*shelved
}

type shelved struct {
	load sync.Once
	// Guarded by shelf.mu.
	file     *os.File
	err      error
	loadedAt time.Time
	pins     int
	used     time.Time
}

func newShelf(ctx context.Context, command *restoreCommand) *shelf {
	s := &shelf{ctx: ctx, command: command, segments: map[string]*shelved{}}
	s.unpinned.L = &s.mu
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sweep()
	})
	return s
}

// read fills p with a chunk. Those who want one segment share one run of the command.
func (s *shelf) read(layout wal.Layout, at place, p []byte) error {
	segment := s.pin(at.segment, int(min(maxShelved, max(maxRestores, shelfBytes/layout.SegmentSize))))
	defer s.unpin(segment)
	segment.load.Do(func() {
		f, err := s.command.open(s.ctx, layout, at.segment)
		s.mu.Lock()
		defer s.mu.Unlock()
		segment.file = f
		segment.err = err
		segment.loadedAt = time.Now()
	})
	if segment.err != nil {
		return segment.err
	}
	_, err := segment.file.ReadAt(p, int64(at.index)*chunkSize)
	return err
}

// has reports whether a segment can be read without a run of the command.
func (s *shelf) has(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	segment := s.segments[name]
	return segment != nil && segment.file != nil
}

// pin waits for room. Every pin ends with its command, and so with the context.
func (s *shelf) pin(name string, capacity int) *shelved {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweep()
	for s.segments[name] == nil {
		if len(s.segments) < capacity {
			s.segments[name] = new(shelved)
		} else if idle := s.longestIdle(); idle != "" {
			s.remove(idle)
		} else {
			s.unpinned.Wait()
		}
	}
	s.segments[name].pins++
	return s.segments[name]
}

func (s *shelf) unpin(segment *shelved) {
	s.mu.Lock()
	defer s.mu.Unlock()
	segment.pins--
	segment.used = time.Now()
	s.sweep()
	s.unpinned.Broadcast()
}

// longestIdle returns "" if every segment is pinned. It needs mu, as do the methods below.
func (s *shelf) longestIdle() (idle string) {
	for name, segment := range s.segments {
		if segment.pins == 0 && (idle == "" || segment.used.Before(s.segments[idle].used)) {
			idle = name
		}
	}
	return idle
}

// sweep forgets old failures, and everything once the context has ended.
func (s *shelf) sweep() {
	for name, segment := range s.segments {
		isOldFailure := segment.err != nil && time.Since(segment.loadedAt) > rememberFailure
		if segment.pins == 0 && (isOldFailure || s.ctx.Err() != nil) {
			s.remove(name)
		}
	}
}

func (s *shelf) remove(name string) {
	if f := s.segments[name].file; f != nil {
		f.Close()
	}
	delete(s.segments, name)
}
