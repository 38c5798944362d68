// Package prefetch is `walproxy prefetch`: a read-only process on a standby's
// host that reads WAL ahead of replay, and has the kernel fetch the pages that
// replay will need.
//
// One goroutine does it all, in passes: ask where replay is, decode a batch of
// block references, sort them, and read those that are not cached. All of it is
// a hint, so whatever cannot be read is passed over.
package prefetch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/pgversion"
)

const (
	reconnectInterval = 250 * time.Millisecond
	// The rest between passes starts short after a page was fetched, and grows
	// while none is, so that a standby with everything cached pays next to nothing.
	shortestRest, longestRest = time.Millisecond, 100 * time.Millisecond
)

// Server is one prefetcher.
type Server struct {
	daemon *daemon.Daemon[config.Prefetch]
	host   connstring.Host

	mu  sync.Mutex
	doc Status
}

// New reads a config file.
func New(configPath string) (*Server, error) {
	d, err := daemon.New(configPath, config.LoadPrefetch)
	if err != nil {
		return nil, err
	}
	host, err := connstring.Conninfo(d.File().Conninfo).OnlyHost()
	if err != nil {
		return nil, fmt.Errorf("%s: conninfo, for the standby that runs in pgdata: %w", configPath, err)
	}
	return &Server{daemon: d, host: host, doc: Status{State: connecting}}, nil
}

// Reload reads the config file again, and logs the outcome. After an error nothing has changed.
func (s *Server) Reload() error {
	_, err := s.daemon.Reload(func(*config.Prefetch) error { return nil }) // each pass reads the settings anew
	return err
}

// Run works until ctx ends. It fails if pgdata is not the server's, and outlasts anything else.
func (s *Server) Run(ctx context.Context) error {
	settings := s.daemon.File()
	if _, err := readSystemID(settings.PGData); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	endpoints := daemon.Endpoints{Ready: s.ready, Status: func() any { return s.status() }, Collect: s.collect}
	group.Go(func() error { return s.daemon.ServeAdmin(ctx, endpoints) })
	group.Go(func() error {
		for {
			err := s.session(ctx)
			if errors.Is(err, errWrongData) {
				return err
			}
			if ctx.Err() == nil {
				s.lostServer(err)
			}
			if !backoff.Sleep(ctx, reconnectInterval) {
				return nil
			}
		}
	})
	return group.Wait()
}

// lostServer logs each cause once.
func (s *Server) lostServer(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.doc.Error != cause.Error() {
		s.daemon.Logger.Warn("cannot follow the standby; trying again", zap.Error(cause))
	}
	s.doc = Status{State: connecting, Error: cause.Error(), Counters: s.doc.Counters}
}

// session lasts as long as one connection, and so one life of the server.
func (s *Server) session(ctx context.Context) error {
	settings := s.daemon.File()
	server, err := connect(ctx, connstring.Conninfo(settings.Conninfo), s.host)
	if err != nil {
		return err
	}
	defer server.Close()
	files, err := server.identify(ctx, settings.PGData)
	if err != nil {
		return err
	}
	s.daemon.Logger.Info("connected to the standby",
		zap.Stringer("host", s.host), zap.String("pgdata", settings.PGData))
	if err := pgversion.Check(files.version); err != nil {
		s.daemon.Logger.Warn("the standby's version is unknown; its WAL may not be understood", zap.Error(err))
	}
	w := newWindow(files, s.status().Counters, s.daemon.Logger)
	defer w.finishReads()
	pause := shortestRest
	for {
		replay, err := server.replay(ctx)
		if err != nil {
			return err
		}
		fetched := w.counters.Fetched
		more := false
		if replay.state == idle {
			more = w.advance(ctx, replay.at, s.daemon.File())
		}
		if !more {
			w.finishReads()
		}
		s.publish(replay, w)
		switch {
		case w.counters.Fetched > fetched:
			pause = shortestRest
		case w.allCached():
			pause = longestRest
		default:
			pause = min(longestRest, pause+pause/4)
		}
		if !more && !backoff.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}
