package buffer

import (
	"slices"

	"github.com/walproxy/walproxy/internal/iostat"
)

// MaxFlushes is how many flushes may overlap, so that new WAL need not wait
// out a flush that began just before it. Each runs in a lane.
// With one, commits on a slow disk take a sixth longer (`make bench-tricks`).
const MaxFlushes = 3

// Flush makes what was received durable, and calls progress after each flush.
// Whoever writes to the log calls it, which saves a commit the waking of
// another thread. If MaxFlushes are under way it returns at once, and one of
// those callers goes round again. A failure ends Run.
func (l *Log) Flush(progress func()) {
	for lane := l.swapLane(noLane); lane != noLane; lane = l.swapLane(lane) {
		if l.flushLane(lane) == nil {
			progress()
		}
	}
}

const (
	// writerLane stands for the segment's writer where a lane is expected.
	writerLane = -1
	noLane     = -2
)

// swapLane gives a lane back, and takes one if there is one free and something
// to flush. Both happen under one lock, so WAL that arrives while every lane is
// busy is seen by the next flush to end.
func (l *Log) swapLane(finished int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if finished != noLane {
		l.busyLanes[finished] = false
	}
	lane := slices.Index(l.busyLanes[:], false)
	if lane < 0 || l.err != nil || !l.pos.wantsFlush() {
		return noLane
	}
	l.busyLanes[lane] = true
	return lane
}

// flushLane makes all that was received durable, unless another lane is doing so.
// With writerLane it needs writeMu, and relies on no other lane.
//
// It claims the segments under mu, flushes them with mu free, and then counts the
// bytes as durable, unless meanwhile they were retracted or any flush failed.
func (l *Log) flushLane(lane int) error {
	var room [2]*segment // keeps the usual flush off the heap
	segments := room[:0]
	l.mu.Lock()
	if err := l.err; err != nil || (lane != writerLane && !l.pos.wantsFlush()) {
		l.mu.Unlock()
		return err
	}
	ticket := l.pos.beginFlush()
	for _, s := range l.writable {
		if max(s.start, ticket.from) < min(l.layout.NextSegment(s.start), ticket.to) {
			s.flushes++
			segments = append(segments, s)
		}
	}
	l.mu.Unlock()

	var err error
	for _, s := range segments {
		if err == nil {
			err = l.syncFile(iostat.Writer, s.file(lane))
		}
	}

	l.mu.Lock()
	err = l.err // syncFile puts its failure there, as do the other lanes
	if err == nil {
		l.pos.finishFlush(ticket)
	}
	idle := segments[:0]
	for _, s := range segments {
		s.flushes--
		if s.retired && s.flushes == 0 {
			idle = append(idle, s)
		}
	}
	wantMark := l.wantsMark()
	l.mu.Unlock()
	for _, s := range idle {
		s.close()
	}
	if wantMark {
		signal(l.wantMark)
	}
	return err
}
