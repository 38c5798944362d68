package proxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/consoleproto"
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
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// choreInterval is how often retention and upstream.max_outage are looked at.
const choreInterval = 200 * time.Millisecond

// life is the parts that work on one log. `walproxy join --force` ends it and
// wires another, so that nothing in memory is carried from one log to the next.
type life struct {
	*Server

	store     *store.Store
	roster    *roster.Watcher
	slots     *slots.Table
	archive   *archiving.Archive
	clients   *fanout.Clients
	acker     *ack.Acker
	feedback  *ack.Feedback
	follower  *follow.Follower
	member    *member.Member
	lookout   *lookout
	sessions  *session.Handler
	console   *console.Console
	retention *retention

	// running ends with the life.
	running context.Context //nolint:containedctx // clients that come later must end with it
	end     context.CancelFunc
	// inUse is held shared for each client, and for good once the life has ended.
	inUse sync.RWMutex
	// replaced is closed once another life serves. outcome and refusal are set by then.
	replaced chan struct{}
	outcome  string
	refusal  error
}

// newLife makes the parts, from the bottom up.
func newLife(s *Server) *life {
	l := &life{Server: s, replaced: make(chan struct{})}
	l.running, l.end = context.WithCancel(context.Background())
	l.store = store.New(l.settings, l.logger)
	l.roster = roster.New(l.settings, l.store, l.logger)
	l.slots = slots.New(l.settings, l.store)
	l.archive = archiving.New(l.settings, l.store, l.logger)
	l.clients = fanout.New(l.settings, l.store, l.archive)
	l.acker = ack.New(l.settings, l.store, l.clients, l.logger)
	l.feedback = ack.NewFeedback(l.acker, l.slots, l.clients)
	l.follower = follow.New(l.settings, l.store, l.slots, l.acker, l.archive, l.logger)
	l.member = member.New(l.settings, l.store, l.slots, l.follower.Status, l.logger)
	l.lookout = newLookout(l.settings, l.store, l.follower)
	l.retention = newRetention(l.settings, l.store, l.slots, l.archive)
	l.sessions = &session.Handler{
		Settings: l.settings,
		Store:    l.store,
		Slots:    l.slots,
		Clients:  l.clients,
		Upstream: l.follower,
		Logger:   l.logger,
		Status:   l.ownStatus,
	}
	l.console = &console.Console{
		Settings: l.settings,
		Store:    l.store,
		Slots:    l.slots,
		Clients:  l.clients,
		Handover: &handover{follower: l.follower, clients: l.clients, store: l.store, logger: l.logger},
		Logger:   l.logger,
		Ready:    l.follower.Ready,
		Status:   l.status,
		Reload:   l.reload,
		Knock:    l.follower.Knock,
		Sessions: l.front.Sessions,

		FreshStatus: l.freshStatus,
		StartAgain:  l.startAgain,
	}
	return l
}

func (l *life) open() error {
	err := l.openFiles()
	if disk.IsDamage(err) {
		return fmt.Errorf("%w; nothing was deleted: run `walproxy repair --config %s` "+
			"to set the damage aside and go on", err, l.daemon.Path)
	}
	return err
}

func (l *life) openFiles() error {
	if err := l.store.Open(); err != nil {
		return err
	}
	l.roster.Load()
	if err := l.slots.Load(); err != nil {
		return errors.Join(err, l.store.Close())
	}
	if err := l.archive.Open(); err != nil {
		return errors.Join(err, l.store.Close())
	}
	return nil
}

// close flushes the log even if the slots cannot be stored.
func (l *life) close() error {
	if l.store.IsClosed() {
		return nil
	}
	slotsErr := l.slots.Save()
	if disk.IsFull(slotsErr) { // the stored positions are older, which only keeps more WAL
		l.logger.Warn("cannot store the slots' latest positions", zap.Error(slotsErr))
		slotsErr = nil
	}
	return errors.Join(slotsErr, l.store.Close())
}

// run returns once the life has ended, and nothing uses its parts any more.
func (l *life) run() error {
	group, ctx := errgroup.WithContext(l.running)
	context.AfterFunc(ctx, l.end)
	group.Go(func() error { return l.member.ServeAPI(ctx) })
	for _, run := range []func(context.Context){
		l.roster.Run, l.follower.Run, l.clients.Run, l.feedback.Run, l.sendClientsAway, l.lookout.run,
	} {
		group.Go(func() error {
			run(ctx)
			return nil
		})
	}
	group.Go(func() error { return l.store.Run(ctx) })
	for _, run := range []func(context.Context, *store.Log) error{
		l.retention.run, l.archive.Run, l.slots.Share, l.member.Run,
	} {
		group.Go(func() error { return l.store.WithLog(ctx, run) })
	}
	err := group.Wait()
	l.inUse.Lock()
	return err
}

// handle serves a client that has logged in.
func (l *life) handle(ctx context.Context, conn *pgserver.Conn) {
	mode, err := conn.Replication()
	switch {
	case err != nil:
	case conn.Local, mode == pgserver.SQL && conn.Params["database"] == consoleproto.Database:
		err = l.console.Serve(ctx, conn)
	default:
		err = l.sessions.Serve(ctx, conn, mode)
	}
	conn.Goodbye(ctx, err)
}

// sendClientsAway ends clients that would wait in vain, so that they turn to their archive or another host.
// A fence is no outage: the handover's standby must stay.
func (l *life) sendClientsAway(ctx context.Context) {
	for backoff.Sleep(ctx, choreInterval) {
		limit := l.settings.Get().Upstream.MaxOutage
		if deadEnd := l.follower.DeadEnd(); deadEnd != nil {
			l.clients.DisconnectCaughtUp(pgserver.Errorf(pgerrcode.ObjectNotInPrerequisiteState,
				"walproxy cannot go on: %v", deadEnd))
		} else if limit > 0 && l.follower.Outage() > limit && !l.store.IsFenced() {
			l.clients.DisconnectCaughtUp(pgserver.Errorf(pgerrcode.AdminShutdown,
				"walproxy has been without its upstream for longer than upstream.max_outage"))
		}
	}
}
