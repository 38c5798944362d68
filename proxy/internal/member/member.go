// Package member makes the proxy a member of a Patroni cluster, so that others can stream from it by their
// replicatefrom tag. It holds a key in etcd, answers Patroni's calls, and keeps a slot for each such member.
//
// Patroni sends a member to the leader when the one that it names has no key.
// So the key is on a lease, which is renewed only while WAL comes in.
package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

const (
	stepInterval = time.Second
	// stepTimeout leaves time to try again within the default lease.
	stepTimeout = 2 * time.Second
)

var (
	errUnasked      = errors.New("etcd has not been asked yet")
	errNotStreaming = errors.New("it is not streaming")
	errLeftBehind   = errors.New("it receives no WAL, though the leader has more")
)

// Member is the proxy as Patroni sees it.
type Member struct {
	settings *settings.Live
	store    *store.Store
	slots    *slots.Table
	upstream func() status.Upstream
	logger   *zap.Logger
	trouble  atomic.Pointer[error]

	// These belong to Run.
	etcd         etcd
	lastPosition wal.LSN
	unneeded     map[string]time.Time // since when, by the slot's name
	hasWarned    bool
}

// New returns a Member that does nothing without patroni.etcd3.
func New(
	live *settings.Live, dataDir *store.Store, table *slots.Table, upstream func() status.Upstream, logger *zap.Logger,
) *Member {
	m := &Member{settings: live, store: dataDir, slots: table, upstream: upstream, logger: logger}
	m.trouble.Store(&errUnasked)
	return m
}

// Trouble returns why the proxy is not renewing its key. It is nil if it is, or is not meant to.
func (m *Member) Trouble() error {
	if m.settings.Get().Patroni.Etcd3 == nil {
		return nil
	}
	return *m.trouble.Load()
}

// Run holds the key until ctx ends, and then gives it up.
func (m *Member) Run(ctx context.Context, log *store.Log) error {
	file := m.settings.Get()
	if file.Patroni.Etcd3 == nil {
		return nil
	}
	m.etcd = etcd{name: file.Upstream.ApplicationName, prefix: file.Patroni.Etcd3.Prefix(), ttl: file.Patroni.Etcd3.TTL}
	// The connection outlasts ctx, but only for the moment that it takes to remove the key.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stepInterval, cancel) })()
	defer m.etcd.hangUp()
	defer m.etcd.release(lingering)
	for {
		m.report(m.step(lingering, log))
		if !backoff.Sleep(ctx, stepInterval) {
			return nil
		}
	}
}

func (m *Member) report(err error) {
	before := *m.trouble.Swap(&err)
	switch {
	case err == nil && before != nil:
		m.logger.Info("this proxy is a member of Patroni's cluster")
	case err != nil && (before == nil || before.Error() != err.Error()):
		m.logger.Warn("not renewing this proxy's member key", zap.Error(err))
	}
}

func (m *Member) step(ctx context.Context, log *store.Log) error {
	if err := m.etcd.connect(ctx, m.settings.Get().Patroni.Etcd3); err != nil {
		return fmt.Errorf("etcd: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	c, err := m.etcd.read(ctx)
	if err != nil {
		return m.lostEtcd(err)
	}
	own := m.describe()
	own.Paused = c.isPaused()
	if err := m.checkFitness(c, own, log); err != nil {
		clear(m.unneeded)
		return err
	}
	if err := m.etcd.hold(ctx, own); err != nil {
		return m.lostEtcd(err)
	}
	m.warnOfOwnSlot(c)
	m.keepSlots(c, log)
	m.dropSlots(c, own.Position)
	return nil
}

// lostEtcd starts afresh, and so with the certificates and the password of the moment.
func (m *Member) lostEtcd(err error) error {
	m.etcd.hangUp()
	return fmt.Errorf("etcd: %w", err)
}

// checkFitness returns why members should not be sent to this proxy, or nil.
func (m *Member) checkFitness(c cluster, own entry, log *store.Log) error {
	before := m.lastPosition
	m.lastPosition = own.Position
	if err := c.checkPlace(m.etcd.name, own, log.Layout().SystemID); err != nil {
		return err
	}
	_, hasKey := c.members[m.etcd.name]
	switch {
	case own.Replication == "":
		return errNotStreaming
	case c.isLeftBehind(own, before):
		return errLeftBehind
	case !hasKey:
		return c.checkFollowers(m.etcd.name, log.State().Oldest)
	}
	return nil
}

func (m *Member) describe() entry {
	file := m.settings.Get()
	_, port, _ := net.SplitHostPort(file.Listen) // it has been validated
	own := entry{
		ConnURL: "postgres://" + net.JoinHostPort(file.Patroni.Etcd3.API().Hostname(), port) + "/postgres",
		APIURL:  file.Patroni.Etcd3.APIURL + "/patroni",
		State:   "running",
		Role:    "replica",
		Tags:    proxyTags,
	}
	if log, err := m.store.Log(); err == nil {
		state := log.State()
		own.Timeline = state.Timeline
		own.Position = state.Confirmed
		own.Received = state.Confirmed
	}
	if m.upstream().State == status.Streaming {
		own.Replication = "streaming"
	}
	return own
}

func (m *Member) warnOfOwnSlot(c cluster) {
	slot := m.settings.Get().Upstream.Slot
	isAtRisk := !c.isPermanent(slot)
	if isAtRisk && !m.hasWarned {
		m.logger.Warn("Patroni may drop this proxy's slot while the proxy is down: "+
			"list it under slots in the dynamic configuration", zap.String("slot", slot))
	}
	m.hasWarned = isAtRisk
}
