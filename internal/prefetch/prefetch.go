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
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/admin"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/logging"
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/reload"
	"github.com/walproxy/walproxy/internal/upstream"
)

const (
	reconnectInterval = 250 * time.Millisecond
	// The rest between passes starts short after a page was fetched, and grows
	// while none is, so that a standby with everything cached pays next to nothing.
	shortestRest, longestRest = time.Millisecond, 100 * time.Millisecond
)

// Server is one prefetcher.
type Server struct {
	configPath string
	settings   atomic.Pointer[config.Prefetch]
	host       upstream.Host
	logger     *logging.Logger
	reloads    reload.Tracker

	mu  sync.Mutex
	doc Status
}

// New reads a config file.
func New(configPath string) (*Server, error) {
	settings, err := config.LoadPrefetch(configPath)
	if err != nil {
		return nil, err
	}
	hosts, err := upstream.Conninfo(settings.Conninfo).Hosts()
	if err == nil && len(hosts) != 1 {
		err = errors.New("it must name one host: the standby that runs in pgdata")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: conninfo: %w", configPath, err)
	}
	s := &Server{configPath: configPath, host: hosts[0], logger: logging.New(settings.Log), doc: Status{State: connecting}}
	s.settings.Store(settings)
	return s, nil
}

// Reload reads the config file again, and logs the outcome. After an error nothing has changed.
func (s *Server) Reload() error {
	_, err := s.reloads.Run(s.logger.Logger, func() ([]string, error) {
		file, err := config.LoadPrefetch(s.configPath)
		if err != nil {
			return nil, err
		}
		restartKeys := config.KeepRunning(s.settings.Load(), file)
		s.settings.Store(file)
		s.logger.Apply(file.Log)
		return restartKeys, nil
	})
	return err
}

// Run works until ctx ends. It fails if pgdata is not the server's, and outlasts anything else.
func (s *Server) Run(ctx context.Context) error {
	settings := s.settings.Load()
	if _, err := readSystemID(settings.PGData); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return admin.Serve(ctx, settings.Admin.Listen, s.logger.Logger, admin.Endpoints{
			Ready: s.ready, Status: func() any { return s.status() }, Metrics: metrics.Handler(s.collect),
		})
	})
	group.Go(func() error {
		for {
			err := s.session(ctx)
			if errors.Is(err, errWrongData) {
				return err
			}
			if ctx.Err() == nil {
				s.lostServer(err)
			}
			if !rest(ctx, reconnectInterval) {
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
		s.logger.Warn("cannot follow the standby; trying again", zap.Error(cause))
	}
	s.doc = Status{State: connecting, Error: cause.Error(), Counters: s.doc.Counters}
}

// session lasts as long as one connection, and so one life of the server.
func (s *Server) session(ctx context.Context) error {
	settings := s.settings.Load()
	server, err := connect(ctx, upstream.Conninfo(settings.Conninfo), s.host)
	if err != nil {
		return err
	}
	defer server.Close()
	cluster, err := server.identify(ctx, settings.PGData)
	if err != nil {
		return err
	}
	s.logger.Info("connected to the standby", zap.Stringer("host", s.host), zap.String("pgdata", settings.PGData))
	w := newWindow(cluster, s.status().Counters, s.logger.Logger)
	defer w.settle()
	for pause := shortestRest; ; {
		replay, err := server.replay(ctx)
		if err != nil {
			return err
		}
		fetched, more := w.counters.Fetched, false
		if replay.state == idle {
			more = w.advance(ctx, replay.at, s.settings.Load())
		}
		if !more {
			w.settle()
		}
		s.publish(replay, w)
		if pause = min(longestRest, pause+pause/4); w.counters.Fetched > fetched {
			pause = shortestRest
		} else if w.allCached() {
			pause = longestRest
		}
		if !more && !rest(ctx, pause) {
			return ctx.Err()
		}
	}
}

// rest reports false if ctx ended first.
func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
