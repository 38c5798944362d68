// Package tap is `walproxy tap`: a stateless, read-only process on the primary's
// host that ships WAL records to proxies as soon as they are written, before
// the primary has flushed them.
package tap

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/admin"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/logging"
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/reload"
)

// Server is one tap.
type Server struct {
	configPath string
	settings   *config.Tap // as at start
	logger     *logging.Logger
	front      *pgserver.Server
	reloads    reload.Tracker

	sentBytes atomic.Uint64

	mu      sync.Mutex
	streams map[*stream]struct{}
}

// New reads a config file.
func New(configPath string) (*Server, error) {
	settings, err := config.LoadTap(configPath)
	if err != nil {
		return nil, err
	}
	policy, err := pgserver.NewPolicy(settings.Access)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", configPath, err)
	}
	logger := logging.New(settings.Log)
	return &Server{
		configPath: configPath, settings: settings, logger: logger,
		front: pgserver.New(logger.Logger, policy), streams: map[*stream]struct{}{},
	}, nil
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	if err := s.ready(); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.settings.Listen)
	if err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	s.logger.Info("listening", zap.Stringer("address", listener.Addr()), zap.String("wal_dir", s.settings.WALDir))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.front.Serve(ctx, listener, s.handle) })
	group.Go(func() error {
		return admin.Serve(ctx, s.settings.Admin.Listen, s.logger.Logger, admin.Endpoints{
			Ready: s.ready, Status: func() any { return s.status() }, Metrics: metrics.Handler(s.collect),
		})
	})
	return group.Wait()
}

func (s *Server) ready() error {
	_, _, err := identify(s.settings.WALDir)
	return err
}
