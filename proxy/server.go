package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/proxy/internal/ack"
	"github.com/walproxy/walproxy/proxy/internal/archiving"
	"github.com/walproxy/walproxy/proxy/internal/console"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
	"github.com/walproxy/walproxy/proxy/internal/follow"
	"github.com/walproxy/walproxy/proxy/internal/member"
	"github.com/walproxy/walproxy/proxy/internal/roster"
	"github.com/walproxy/walproxy/proxy/internal/session"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// choreInterval is how often retention and upstream.max_outage are looked at.
const choreInterval = 200 * time.Millisecond

// Server is one proxy. One with a stored log serves at once; a new one has no
// log until it first reaches its upstream.
type Server struct {
	daemon   *daemon.Daemon[config.Run]
	logger   *zap.Logger
	settings *settings.Live
	front    *pgserver.Server

	store    *store.Store
	roster   *roster.Watcher
	slots    *slots.Table
	archive  *archiving.Archive
	clients  *fanout.Clients
	acker    *ack.Acker
	feedback *ack.Feedback
	follower *follow.Follower
	member   *member.Member
	lookout  *lookout
	sessions *session.Handler
	console  *console.Console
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
	s.wire()
	return s, nil
}

// wire makes the parts, from the bottom up.
func (s *Server) wire() {
	s.front = pgserver.New(s.logger, s.settings.Get().Policy)
	s.settings.OnChange(func() { s.front.SetPolicy(s.settings.Get().Policy) })

	s.store = store.New(s.settings, s.logger)
	s.roster = roster.New(s.settings, s.store, s.logger)
	s.slots = slots.New(s.settings, s.store)
	s.archive = archiving.New(s.settings, s.store, s.logger)
	s.clients = fanout.New(s.settings, s.store, s.archive)
	s.acker = ack.New(s.settings, s.store, s.clients, s.logger)
	s.feedback = ack.NewFeedback(s.acker, s.slots, s.clients)
	s.follower = follow.New(s.settings, s.store, s.slots, s.acker, s.archive, s.logger)
	s.member = member.New(s.settings, s.store, s.slots, s.follower.Status, s.logger)
	s.lookout = newLookout(s.settings, s.store, s.follower)
	s.sessions = &session.Handler{
		Settings: s.settings,
		Store:    s.store,
		Slots:    s.slots,
		Clients:  s.clients,
		Upstream: s.follower,
		Logger:   s.logger,
	}
	s.console = &console.Console{
		Settings: s.settings,
		Store:    s.store,
		Slots:    s.slots,
		Clients:  s.clients,
		Handover: &handover{follower: s.follower, clients: s.clients, store: s.store, logger: s.logger},
		Logger:   s.logger,
		Ready:    s.follower.Ready,
		Status:   s.status,
		Reload:   s.reload,
		Knock:    s.follower.Knock,
		IsAdmin:  s.isAdmin,

		FreshStatus: s.freshStatus,
	}
}

// Run serves until ctx ends, and then returns nil once everything is stored.
// Call it once.
func (s *Server) Run(ctx context.Context) error {
	lock, err := s.store.Dir.Lock()
	if err != nil {
		return fmt.Errorf("data_dir: %w", err)
	}
	defer lock.Close()
	err = s.open()
	if disk.IsDamage(err) {
		return fmt.Errorf("%w; nothing was deleted: run `walproxy repair --config %s` "+
			"to set the damage aside and go on", err, s.daemon.Path)
	}
	if err != nil {
		return err
	}
	serveErr := s.serve(ctx)
	if err := errors.Join(serveErr, s.close()); err != nil {
		return err
	}
	s.logger.Info("stopped")
	return nil
}

func (s *Server) open() error {
	if err := s.store.Open(); err != nil {
		return err
	}
	s.roster.Load()
	if err := s.slots.Load(); err != nil {
		return errors.Join(err, s.store.Close())
	}
	return nil
}

// close flushes the log even if the slots cannot be stored.
func (s *Server) close() error {
	slotsErr := s.slots.Save()
	if disk.IsFull(slotsErr) { // the stored positions are older, which only keeps more WAL
		s.logger.Warn("cannot store the slots' latest positions", zap.Error(slotsErr))
		slotsErr = nil
	}
	return errors.Join(slotsErr, s.store.Close())
}

func (s *Server) serve(ctx context.Context) error {
	if err := s.archive.Open(); err != nil {
		return err
	}
	file := s.settings.Get()
	listener, err := s.daemon.Listen(ctx, file.Listen, zap.String("data_dir", file.DataDir))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.front.Serve(ctx, listener, s.handle) })

	local, err := consoleproto.Listen(ctx, file.DataDir)
	if err != nil { // as on a full disk, which must not stop serving
		s.logger.Error("the console is reachable over the network only", zap.Error(err))
	} else {
		group.Go(func() error { return s.front.ServeLocal(ctx, local, s.handle) })
	}

	endpoints := daemon.Endpoints{
		Ready: s.follower.Settled, Status: func() any { return s.status() }, Collect: s.collect,
	}
	group.Go(func() error { return s.daemon.ServeAdmin(ctx, endpoints) })
	group.Go(func() error { return s.member.ServeAPI(ctx) })
	for _, run := range []func(context.Context){
		s.roster.Run, s.follower.Run, s.clients.Run, s.feedback.Run, s.sendClientsAway, s.lookout.run,
	} {
		group.Go(func() error {
			run(ctx)
			return nil
		})
	}
	retention := &retention{settings: s.settings, slots: s.slots, archive: s.archive, logger: s.logger}
	group.Go(func() error { return s.store.Run(ctx) })
	for _, run := range []func(context.Context, *store.Log) error{
		retention.run, s.archive.Run, s.slots.Share, s.member.Run,
	} {
		group.Go(func() error { return s.store.WithLog(ctx, run) })
	}
	return group.Wait()
}

// handle serves a client that has logged in.
func (s *Server) handle(ctx context.Context, conn *pgserver.Conn) {
	mode, err := conn.Replication()
	switch {
	case err != nil:
	case conn.Local, mode == pgserver.SQL && conn.Params["database"] == consoleproto.Database:
		err = s.console.Serve(ctx, conn)
	default:
		err = s.sessions.Serve(ctx, conn, mode)
	}
	conn.Goodbye(ctx, err)
}

// sendClientsAway ends clients that would wait in vain, so that they turn to their archive or another host.
// A fence is no outage: the handover's standby must stay.
func (s *Server) sendClientsAway(ctx context.Context) {
	for backoff.Sleep(ctx, choreInterval) {
		limit := s.settings.Get().Upstream.MaxOutage
		if deadEnd := s.follower.DeadEnd(); deadEnd != nil {
			s.clients.DisconnectCaughtUp(pgserver.Errorf(pgerrcode.ObjectNotInPrerequisiteState,
				"walproxy cannot go on: %v", deadEnd))
		} else if limit > 0 && s.follower.Outage() > limit && !s.store.IsFenced() {
			s.clients.DisconnectCaughtUp(pgserver.Errorf(pgerrcode.AdminShutdown,
				"walproxy has been without its upstream for longer than upstream.max_outage"))
		}
	}
}

// Reload reads the config file again, logs the outcome, and drops no
// connection. Keys that need a restart keep their running values, and after an
// error nothing has changed. It may be called at any time.
func (s *Server) Reload() error {
	_, err := s.reload()
	return err
}

func (s *Server) reload() (restartKeys []string, err error) { return s.daemon.Reload(s.settings.Apply) }

func (s *Server) isAdmin(name string) bool {
	user, _ := s.front.User(name)
	return user.Admin
}
