// Package proxy is `walproxy run`: it follows one upstream into the log,
// acknowledges what is safe, and serves the log to any number of clients.
//
// Run starts the follower, the listeners and the log's own work, and ends them
// together. A proxy with a stored log serves at once; a new one has no log
// until the follower first reaches its upstream.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/clock"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/quorum"
)

type lsn = pglogrepl.LSN

// choreInterval is how often timeouts, slots and retention are looked at.
const choreInterval = 200 * time.Millisecond

// Server is one proxy.
type Server struct {
	daemon *daemon.Daemon[config.Run]
	logger *zap.Logger
	clock  clock.Clock
	dir    disk.Dir
	io     iostat.Table
	front  *pgserver.Server

	settings atomic.Pointer[settings]

	// Both are nil until the upstream has been reached once.
	log     atomic.Pointer[buffer.Log]
	cluster atomic.Pointer[cluster]
	hasLog  chan struct{}

	slots    *slotTable
	streams  *streamSet
	follower *follower
	acker    *acker
	feedback *feedback
	lead     *leadMeter
	timings  timings
	release  releaseGrant
	archive  archiving
}

// settings are a config file and what is derived from it.
type settings struct {
	*config.Run
	rule   *quorum.Rule
	hosts  []connstring.Host
	policy *pgserver.Policy
}

func (s *settings) conninfo() connstring.Conninfo { return connstring.Conninfo(s.Upstream.Conninfo) }

func deriveSettings(file *config.Run) (*settings, error) {
	s := &settings{Run: file}
	var ruleErr, hostsErr, policyErr error
	s.rule, ruleErr = quorum.Parse(file.SynchronousStandbyNames)
	s.policy, policyErr = pgserver.NewPolicy(file.Access)
	if s.hosts, hostsErr = s.conninfo().Hosts(); hostsErr != nil {
		hostsErr = fmt.Errorf("upstream.conninfo: %w", hostsErr)
	}
	return s, errors.Join(ruleErr, hostsErr, policyErr)
}

// New reads a config file. It touches neither the network nor the data directory.
func New(configPath string) (*Server, error) {
	d, err := daemon.New(configPath, config.LoadRun)
	if err != nil {
		return nil, err
	}
	file := d.File()
	loaded, err := deriveSettings(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", configPath, err)
	}
	s := &Server{
		daemon: d, logger: d.Logger, clock: clock.System{}, dir: disk.Dir(file.DataDir),
		hasLog: make(chan struct{}), lead: &leadMeter{},
	}
	s.settings.Store(loaded)
	s.front = pgserver.New(s.logger, loaded.policy)
	s.streams = newStreamSet(s)
	s.acker = &acker{server: s}
	s.feedback = newFeedback(s)
	s.follower = newFollower(s)
	return s, nil
}

// Run serves until ctx ends, and then returns nil once everything is stored.
// Call it once.
func (s *Server) Run(ctx context.Context) error {
	lock, err := s.dir.Lock()
	if err != nil {
		return fmt.Errorf("data_dir: %w", err)
	}
	defer lock.Close()
	if err := s.openStore(); err != nil {
		return err
	}
	if err = s.openArchive(); err == nil {
		err = s.serve(ctx)
	}
	err = errors.Join(err, s.closeStore())
	if err == nil {
		s.logger.Info("stopped")
	}
	return err
}

func (s *Server) serve(ctx context.Context) error {
	file := s.settings.Load()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", file.Listen)
	if err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	s.logger.Info("listening", zap.Stringer("address", listener.Addr()), zap.String("data_dir", file.DataDir))

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.front.Serve(ctx, listener, s.handle) })
	if local, err := s.listenConsole(ctx); err != nil { // as on a full disk, which must not stop serving
		s.logger.Error("the console is reachable over the network only", zap.Error(err))
	} else {
		group.Go(func() error { return s.front.ServeLocal(ctx, local, s.handle) })
	}
	group.Go(func() error {
		return s.daemon.ServeAdmin(ctx, daemon.Endpoints{
			Ready: s.ready, Status: func() any { return s.status() }, Collect: s.collect,
		})
	})
	group.Go(func() error { s.follower.run(ctx); return nil })
	group.Go(func() error { s.streams.pace(ctx); return nil })
	group.Go(func() error { s.feedback.run(ctx); return nil })
	group.Go(func() error { return s.every(ctx, choreInterval, s.checkStreams) })
	group.Go(func() error {
		select {
		case <-ctx.Done():
			return nil
		case <-s.hasLog:
		}
		group.Go(func() error { return s.every(ctx, choreInterval, s.newRetainer().step) })
		group.Go(func() error { return s.archive.run(ctx) })
		return s.log.Load().Run(ctx, s.acker.update)
	})
	return group.Wait()
}

// every repeats a chore until ctx ends or the chore fails.
func (s *Server) every(ctx context.Context, interval time.Duration, chore func() error) error {
	for s.sleep(ctx, interval) {
		if err := chore(); err != nil {
			return err
		}
	}
	return nil
}

// sleep reports false if ctx ended first.
func (s *Server) sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-s.clock.After(d):
		return true
	}
}

// ready returns why clients cannot be served yet, or nil.
func (s *Server) ready() error {
	if s.log.Load() != nil && s.cluster.Load() != nil {
		return nil
	}
	if cause := s.follower.status().Error; cause != "" {
		return fmt.Errorf("walproxy has not reached its upstream yet: %s", cause)
	}
	return errors.New("walproxy has not reached its upstream yet")
}

// signal wakes whoever waits on a channel of capacity one, now or later.
func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
