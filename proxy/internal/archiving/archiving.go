// Package archiving runs the archiver that the settings ask for, and replaces it when they change.
package archiving

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/archive"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// Archive is the proxy's archive, if it has one.
type Archive struct {
	settings *settings.Live
	store    *store.Store
	logger   *zap.Logger
	reloaded event.Signal
	// clearScratch is not for reloads, after which clients may still read through the earlier archiver.
	clearScratch sync.Once

	current atomic.Pointer[archive.Archiver] // nil without an archive
	// applied is what current was made from, or what a reload could not make it from.
	applied config.Archive
}

// New contacts nobody.
func New(live *settings.Live, dataDir *store.Store, logger *zap.Logger) *Archive {
	a := &Archive{settings: live, store: dataDir, logger: logger, reloaded: event.NewSignal()}
	live.OnChange(a.reloaded.Wake)
	return a
}

// Open makes the archiver for the settings in force, and leaves the earlier one
// in place if it cannot. It is first called before any client is served.
func (a *Archive) Open() error {
	a.clearScratch.Do(func() {
		if err := archive.ClearScratch(a.store.Dir); err != nil {
			a.logger.Warn("cannot remove old scratch files", zap.Error(err))
		}
	})
	a.applied = a.settings.Get().Archive
	if !a.applied.Enabled() && a.applied.RestoreCommand == "" {
		a.current.Store(nil)
		return nil
	}
	archiver, err := archive.New(a.applied, a.store.Dir, a.logger)
	if err != nil {
		return err
	}
	a.current.Store(archiver)
	return nil
}

// Run archives until ctx ends. An error stops the proxy.
func (a *Archive) Run(ctx context.Context, log *store.Log) error {
	for {
		if err := a.runUntilChanged(ctx, log); err != nil {
			return fmt.Errorf("archive: %w", err)
		}
		if ctx.Err() != nil {
			return nil
		}
		if err := a.Open(); err != nil {
			a.logger.Error("the archive keeps its earlier settings", zap.Error(err))
		}
	}
}

func (a *Archive) runUntilChanged(ctx context.Context, log *store.Log) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	if archiver := a.current.Load(); archiver != nil {
		elsewhere := &fetcher{settings: a.settings, store: a.store, log: log}
		group.Go(func() error { return archiver.Run(ctx, log.Log, elsewhere.fetch) })
	}
	for ctx.Err() == nil && reflect.DeepEqual(a.applied, a.settings.Get().Archive) {
		select {
		case <-ctx.Done():
		case <-a.reloaded:
		}
	}
	stop()
	return group.Wait()
}

// Needed is the oldest WAL that retention must keep for the archive.
func (a *Archive) Needed(log *store.Log) wal.LSN {
	if archiver := a.current.Load(); archiver != nil {
		return archiver.Needed(log.Log)
	}
	return math.MaxUint64
}

// Cache reads the archive back. It is nil with neither S3 nor a restore_command.
func (a *Archive) Cache() *archive.Cache {
	if archiver := a.current.Load(); archiver != nil {
		return archiver.Cache
	}
	return nil
}

// Status is nil without an archive.
func (a *Archive) Status() *status.Archive {
	archiver := a.current.Load()
	if archiver == nil {
		return nil
	}
	log, err := a.store.Log()
	if err != nil {
		return archiver.Status(nil)
	}
	return archiver.Status(log.Log)
}
