package buffer

import (
	"context"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

// markInterval bounds how much confirmed WAL a crash turns back into held WAL.
const markInterval = 500 * time.Millisecond

// Run advances the mark and maintains the segment files, until ctx ends or the log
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
	group.Go(func() error {
		return l.repeat(ctx, l.wantMaintenance, "cannot maintain segment files", l.maintain)
	})
	return group.Wait()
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
