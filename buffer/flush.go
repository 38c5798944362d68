package buffer

import (
	"context"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/iostat"
)

// markInterval bounds how much confirmed WAL a crash turns back into held WAL.
const markInterval = 500 * time.Millisecond

// Run flushes WAL, advances the mark and tends the segment files, until ctx
// ends or the log fails. It calls progress, from several goroutines, whenever
// more may be acknowledged.
func (l *Log) Run(ctx context.Context, progress func()) error {
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { signal(l.wantFlush) })
	for lane := range flushLanes {
		group.Go(func() error { return l.runLane(ctx, lane, progress) })
	}
	group.Go(func() error {
		return l.repeat(ctx, l.wantMark, "cannot advance the mark", func() error {
			defer progress()
			return l.advanceMark()
		})
	})
	group.Go(func() error { return l.repeat(ctx, l.wantTend, "cannot maintain segment files", l.tend) })
	return group.Wait()
}

// runLane waits on one channel, which is cheaper than a select, so the lanes
// pass the end of ctx on to each other.
func (l *Log) runLane(ctx context.Context, lane int, progress func()) error {
	defer signal(l.wantFlush)
	for {
		<-l.wantFlush
		if ctx.Err() != nil {
			return nil
		}
		if err := l.flush(lane); err != nil {
			return err
		}
		progress()
	}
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
