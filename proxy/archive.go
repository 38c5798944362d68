package proxy

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/archive"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/status"
)

// archiving runs the archiver that the settings ask for, and replaces it when they change.
type archiving struct {
	server  *Server
	current atomic.Pointer[archive.Archiver] // nil without an archive
	// applied is what current was made from, or what a reload could not make it from.
	applied config.Archive
}

// openArchive is called with the data directory locked, before any client is served.
func (s *Server) openArchive() error {
	s.archive.server = s
	return s.archive.apply(s.settings.Load().Archive)
}

// apply leaves the current archiver in place if it fails.
func (a *archiving) apply(settings config.Archive) error {
	if a.applied = settings; !settings.Enabled() {
		a.current.Store(nil)
		return nil
	}
	archiver, err := archive.New(settings, a.server.dir, a.server.logger)
	if err == nil {
		a.current.Store(archiver)
	}
	return err
}

// run is started once there is a log. An error stops the proxy.
func (a *archiving) run(ctx context.Context) error {
	for {
		if err := a.runUntilReloaded(ctx); err != nil {
			return fmt.Errorf("archive: %w", err)
		}
		if ctx.Err() != nil {
			return nil
		}
		if err := a.apply(a.server.settings.Load().Archive); err != nil {
			a.server.logger.Error("the archive keeps its earlier settings", zap.Error(err))
		}
	}
}

func (a *archiving) runUntilReloaded(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func(applied config.Archive) {
		for a.server.sleep(ctx, choreInterval) {
			if !reflect.DeepEqual(applied, a.server.settings.Load().Archive) {
				stop()
			}
		}
	}(a.applied)
	if archiver := a.current.Load(); archiver != nil {
		return archiver.Run(ctx, a.server.log.Load())
	}
	<-ctx.Done()
	return nil
}

// needed is the oldest WAL that retention must keep for the archive.
func (a *archiving) needed() lsn {
	if archiver := a.current.Load(); archiver != nil {
		return archiver.Needed(a.server.log.Load())
	}
	return math.MaxUint64
}

// status is nil without an archive.
func (a *archiving) status() *status.Archive {
	if archiver := a.current.Load(); archiver != nil {
		return archiver.Status(a.server.log.Load())
	}
	return nil
}
