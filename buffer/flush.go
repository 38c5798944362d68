package buffer

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/iostat"
)

// markInterval bounds how much confirmed WAL a crash turns back into held WAL.
const markInterval = 500 * time.Millisecond

// Run advances the mark and tends the segment files, until ctx ends or the log
// fails. It calls progress whenever the mark lets more be acknowledged.
func (l *Log) Run(ctx context.Context, progress func()) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		l.ring.warm(ctx)
		return nil
	})
	group.Go(func() error {
		return l.repeat(ctx, l.wantMark, "cannot advance the mark", func() error {
			defer progress()
			return l.advanceMark()
		})
	})
	group.Go(func() error { return l.repeat(ctx, l.wantTend, "cannot maintain segment files", l.tend) })
	return group.Wait()
}

// Flush makes what was received durable, and calls progress after each flush.
// Whoever writes to the log calls it, which saves a commit the waking of
// another thread. If MaxFlushes are under way it returns at once, and one of
// those callers goes round again. A failure ends Run.
func (l *Log) Flush(progress func()) {
	for lane, ok := l.swapLane(noLane); ok; lane, ok = l.swapLane(lane) {
		if l.flush(lane) == nil {
			progress()
		}
	}
}

const noLane = -2

// swapLane gives a lane back and takes one if there is something to flush.
func (l *Log) swapLane(held int) (lane int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held != noLane {
		l.busyLanes[held] = false
	}
	if lane = slices.Index(l.busyLanes[:], false); lane < 0 || l.err != nil || !l.pos.wantsFlush() {
		return noLane, false
	}
	l.busyLanes[lane] = true
	return lane, true
}

// repeat runs a step on demand and at intervals. It logs an error that may
// pass, such as a full disk, once.
func (l *Log) repeat(ctx context.Context, want chan struct{}, complaint string, step func() error) error {
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-l.failed:
			_, err := l.positions()
			return err
		case <-want:
		case <-l.options.Clock.After(markInterval):
		}
		err := step()
		if err != nil && !failing {
			l.options.Logger.Error(complaint, zap.Error(err))
		}
		failing = err != nil
	}
}

// flush makes all that was received durable, unless another lane is doing so.
// With writerLane it needs writeMu, and relies on no other lane.
func (l *Log) flush(lane int) error {
	var room [2]*segment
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
	if err = l.err; err == nil {
		l.pos.finishFlush(ticket)
	}
	idle := segments[:0]
	for _, s := range segments {
		if s.flushes--; s.retired && s.flushes == 0 {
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
