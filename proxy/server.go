package proxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/proxy/internal/settings"
)

// Server is one proxy. One with a stored log serves at once; a new one has no
// log until it first reaches its upstream.
type Server struct {
	daemon   *daemon.Daemon[config.Run]
	logger   *zap.Logger
	settings *settings.Live
	front    *pgserver.Server

	current atomic.Pointer[life]
	// wiring keeps a reload from calling the settings' listeners while they are replaced.
	wiring sync.Mutex
}

// New reads a config file. It touches neither the network nor the data directory.
func New(configPath string) (*Server, error) {
	d, err := daemon.New(configPath, config.LoadRun)
	if err != nil {
		return nil, err
	}
	s := &Server{daemon: d, logger: d.Logger, settings: new(settings.Live)}
	if err := s.settings.Apply(d.File()); err != nil {
		return nil, fmt.Errorf("%s: %w", configPath, err)
	}
	s.front = pgserver.New(s.logger, s.settings.Get().Policy)
	s.current.Store(s.wire())
	return s, nil
}

func (s *Server) wire() *life {
	s.wiring.Lock()
	defer s.wiring.Unlock()
	s.settings.ForgetListeners()
	s.settings.OnChange(func() { s.front.SetPolicy(s.settings.Get().Policy) })
	return newLife(s)
}

// Run serves until ctx ends, and then returns nil once everything is stored.
// Call it once.
func (s *Server) Run(ctx context.Context) error {
	lock, err := s.current.Load().store.Dir.Lock()
	if err != nil {
		return fmt.Errorf("data_dir: %w", err)
	}
	defer lock.Close()
	if err := s.current.Load().open(); err != nil {
		return err
	}
	serveErr := s.serve(ctx)
	if err := errors.Join(serveErr, s.current.Load().close()); err != nil {
		return err
	}
	s.logger.Info("stopped")
	return nil
}

func (s *Server) serve(ctx context.Context) error {
	file := s.settings.Get()
	listener, err := s.daemon.Listen(ctx, file.Listen, zap.String("data_dir", file.DataDir))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.front.Serve(ctx, listener, s.admit) })

	local, err := consoleproto.Listen(ctx, file.DataDir)
	if err != nil { // as on a full disk, which must not stop serving
		s.logger.Error("the console is reachable over the network only", zap.Error(err))
	} else {
		group.Go(func() error { return s.front.ServeLocal(ctx, local, s.admit) })
	}

	endpoints := daemon.Endpoints{
		Ready:   func() error { return s.current.Load().follower.Settled() },
		Status:  func() any { return s.current.Load().status() },
		Collect: func(m *metrics.Scrape) { s.current.Load().collect(m) },
	}
	group.Go(func() error { return s.daemon.ServeAdmin(ctx, endpoints) })
	group.Go(func() error { return s.runLives(ctx) })
	return group.Wait()
}

// Reload reads the config file again, logs the outcome, and ends only the
// sessions whose user is gone or has lost the right to them. Keys that need a
// restart keep their running values, and after an error nothing has changed.
// It may be called at any time.
func (s *Server) Reload() error {
	_, err := s.reload()
	return err
}

func (s *Server) reload() (restartKeys []string, err error) {
	s.wiring.Lock()
	defer s.wiring.Unlock()
	return s.daemon.Reload(s.settings.Apply)
}
