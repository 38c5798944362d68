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

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/pgserver"
)

// Server is one tap.
type Server struct {
	daemon *daemon.Daemon[config.Tap]
	front  *pgserver.Server

	reader    reader
	sentBytes atomic.Uint64

	mu      sync.Mutex
	senders map[*sender]struct{}
	begun   uint64 // how many senders there have been
	watch   *watch // nil with no senders, so that a tap at rest costs nothing
}

// New reads a config file.
func New(configPath string) (*Server, error) {
	d, err := daemon.New(configPath, config.LoadTap)
	if err != nil {
		return nil, err
	}
	policy, err := pgserver.NewPolicy(d.File().Access)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", configPath, err)
	}
	return &Server{daemon: d, front: pgserver.New(d.Logger, policy), senders: map[*sender]struct{}{}}, nil
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	if err := s.ready(); err != nil {
		return err
	}
	listener, err := s.daemon.Listen(ctx, s.daemon.File().Listen, zap.String("wal_dir", s.walDir()))
	if err != nil {
		return err
	}
	endpoints := daemon.Endpoints{Ready: s.ready, Status: func() any { return s.status() }, Collect: s.collect}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.serve(ctx, listener) })
	group.Go(func() error { return s.daemon.ServeAdmin(ctx, endpoints) })
	return group.Wait()
}

func (s *Server) serve(ctx context.Context, listener net.Listener) error {
	return s.front.Serve(ctx, outboxListener{listener}, s.handle)
}

// Reload reads the config file again, and logs the outcome. After an error nothing has changed.
func (s *Server) Reload() error {
	_, err := s.daemon.Reload(func(file *config.Tap) error {
		policy, err := pgserver.NewPolicy(file.Access)
		if err == nil {
			s.front.SetPolicy(policy)
		}
		return err
	})
	return err
}

// add lists a new sender, and returns its number.
func (s *Server) add(sender *sender) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.watchDirectory(); err != nil {
		s.closeIdleWatch()
		return 0, pgserver.Errorf(pgerrcode.InsufficientResources, "%v", err)
	}
	s.senders[sender] = struct{}{}
	s.begun++
	return s.begun, nil
}

func (s *Server) remove(sender *sender) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.senders, sender)
	s.closeIdleWatch()
}

// watchDirectory runs for each new sender, since a restore may have replaced the directory.
func (s *Server) watchDirectory() (err error) {
	if s.watch == nil {
		s.watch, err = newWatch(s.reader.advance)
		if err != nil {
			return err
		}
	}
	return s.watch.add(s.walDir())
}

func (s *Server) closeIdleWatch() {
	if s.watch != nil && len(s.senders) == 0 {
		s.watch.close()
		s.watch = nil
	}
}

func (s *Server) walDir() string { return s.daemon.File().WALDir }

func (s *Server) ready() error {
	_, _, err := identify(s.walDir())
	return err
}
