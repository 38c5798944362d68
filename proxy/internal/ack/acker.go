// Package ack is all that the proxy says to its upstream while streaming: the
// acknowledgements that let commits return, and the feedback that keeps rows from vacuum.
//
// Whichever goroutine makes progress sends the acknowledgement itself, which
// saves a commit one wake-up.
package ack

import (
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// Standbys are the proxy's own clients: a *fanout.Clients.
type Standbys interface {
	Candidates([]quorum.Standby) []quorum.Standby
	Reached(*quorum.Rule) (write, flush, apply wal.LSN, met bool)
	AskCandidates()
	AskLacking(end wal.LSN) (names []string)
	HasFarQuorum() bool
	OnQuorumChange(func())
}

// Upstream is a connection that is streaming into the log.
type Upstream struct {
	// Send writes whole frames. Whoever reads the connection meets its errors too, and reports them.
	Send func(frames []byte) error
	// Positions is buffer.Feed's Reportable, and bounds every acknowledgement.
	Positions func() (confirmed, write, flush wal.LSN)
	// Shutdown is buffer.Feed's.
	Shutdown func() wal.LSN
	// IsLearning reports that the connection is proven, and that the log may not acknowledge yet.
	IsLearning func() bool
	// LogEnd is the log's confirmed position as the connection begins.
	LogEnd  wal.LSN
	IsProxy bool
}

// link is an Upstream, and what it has been told.
type link struct {
	Upstream
	sent positions
	// reached is the most that it has been told under a quorum.
	reached   positions
	quorumMet bool
	// shutdown is nil unless the last record is a shutdown checkpoint.
	shutdown *shutdownWait
}

// Acker acknowledges to one upstream connection at a time.
type Acker struct {
	settings *settings.Live
	standbys Standbys
	logger   *zap.Logger
	timings  *timings
	attached event.Event

	// mu is held across the write to the upstream, which keeps acknowledgements in order.
	mu   sync.Mutex
	link *link // nil between connections
	// Reused, so that a commit allocates nothing.
	frame []byte
	stall stall

	// acknowledged is read without mu, since a stalled upstream must not stall /status.
	acknowledged atomic.Uint64
	// silent is set while a flush hangs.
	silent atomic.Bool
}

// New returns an Acker that follows the store and the standbys.
func New(live *settings.Live, dataDir *store.Store, standbys Standbys, logger *zap.Logger) *Acker {
	a := &Acker{settings: live, standbys: standbys, logger: logger, timings: newTimings()}
	dataDir.OnProgress(a.sendNews)
	dataDir.BeforeFork(a.cutBack)
	standbys.OnQuorumChange(a.sendNews)
	return a
}

// Attach starts acknowledging to a connection.
func (a *Acker) Attach(upstream Upstream) {
	defer a.attached.Fire()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.link = &link{Upstream: upstream, quorumMet: true}
	a.timings.restart(upstream.LogEnd, uptime())
}

// Detach ends that. Nothing is written to the connection once it has returned.
func (a *Acker) Detach() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.link = nil
	a.silent.Store(false)
}

// sendNews acknowledges whatever is new.
func (a *Acker) sendNews() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.link == nil {
		return
	}
	if next, known := a.decide(); known && !a.silent.Load() && next != a.link.sent {
		a.link.sent = next
		a.send(next, false)
	}
}

// Report sends the positions, new or not. While none may be told, it is a mere sign of life.
func (a *Acker) Report(wantReply bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.link == nil {
		return
	}
	next, known := a.decide()
	if a.silent.Load() {
		return
	}
	if known {
		a.link.sent = next
	}
	a.send(next, wantReply)
}

// Answer replies to an upstream that has asked, and passes the question on to the quorum.
func (a *Acker) Answer() {
	if a.currentWait().holds() { // it would ask again at once, so the wait answers at its own pace
		return
	}
	a.Report(false)
	a.standbys.AskCandidates()
}

// decide needs mu and a link. Nothing is known while the log lets nothing be
// acknowledged: it is fenced, it has failed, or the upstream has yet to prove its history.
func (a *Acker) decide() (next positions, known bool) {
	confirmed, write, flush := a.link.Positions()
	a.timings.confirm(confirmed, uptime)
	a.timings.acknowledge(a.link.sent.flush, uptime) // if that was sent ahead
	a.watchDisk(max(confirmed, write), flush)
	if flush == 0 && a.link.IsLearning() { // as without a quorum: it counts for no commit, and lets a shutdown end
		own := positions{write: confirmed}
		return a.holdShutdown(own, own), true
	}
	if flush == 0 {
		return positions{}, false
	}
	rule := a.settings.Get().Rule
	own := positions{write: write, flush: flush}
	next, met := acknowledgement(confirmed, own, rule, a.standbys)
	if met {
		// A standby that reconnects reports less for a moment, which would move the upstream's slot back.
		next = next.atLeast(a.link.reached)
		a.link.reached = next
	}
	if met != a.link.quorumMet {
		a.link.quorumMet = met
		a.logQuorum(describeQuorum(rule, a.standbys.Candidates(nil), met))
	}
	return a.holdShutdown(next, own), true
}

// watchDisk needs mu. With no flush position, there is no news of the disk.
func (a *Acker) watchDisk(due, flush wal.LSN) {
	if flush == 0 {
		a.silent.Store(false)
		return
	}
	a.stall.observe(due, flush, uptime)
	hangs := a.stall.hangs(uptime)
	hung := a.silent.Swap(hangs)
	if hangs && !hung {
		a.logger.Error("a flush hangs: saying nothing to the upstream, so that it can turn to another standby",
			zap.Stringer("flushed_lsn", flush))
	}
}

// FlushHangs reports that the proxy is silent, because its disk does not answer.
func (a *Acker) FlushHangs() bool { return a.silent.Load() }

// send needs mu and a link.
func (a *Acker) send(p positions, wantReply bool) {
	message := protocol.Status{Write: p.write, Flush: p.flush, Apply: p.apply, Time: time.Now(), WantReply: wantReply}
	a.frame = message.Append(a.frame[:0])
	if p.flush != 0 {
		a.acknowledged.Store(uint64(p.flush))
	}
	_ = a.link.Send(a.frame)
	a.timings.acknowledge(p.flush, uptime)
}

func (a *Acker) logQuorum(state status.Quorum) {
	if state.Met {
		a.logger.Info("the synchronous quorum is met", zap.Strings("standbys", state.Candidates))
	} else {
		a.logger.Warn("no synchronous quorum: commits wait", zap.String("reason", state.Reason))
	}
}

// currentLink is nil between connections.
func (a *Acker) currentLink() *link {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.link
}

// sendOn writes other messages between acknowledgements, unless their connection is over.
func (a *Acker) sendOn(l *link, frames []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.link == l && !a.silent.Load() {
		_ = l.Send(frames)
	}
}

// cutBack keeps Acknowledged within the log. No connection is attached during a fork.
func (a *Acker) cutBack(fork wal.LSN) { a.acknowledged.Store(uint64(min(a.Acknowledged(), fork))) }

// Acknowledged is the last flush position reported.
func (a *Acker) Acknowledged() wal.LSN { return wal.LSN(a.acknowledged.Load()) }

// Quorum describes the proxy's own synchronous_standby_names.
func (a *Acker) Quorum() status.Quorum {
	rule := a.settings.Get().Rule
	_, _, _, met := a.standbys.Reached(rule)
	return describeQuorum(rule, a.standbys.Candidates(nil), met)
}

// HasFarQuorum reports that the quorum lists a proxy that acknowledges ahead.
func (a *Acker) HasFarQuorum() bool { return a.standbys.HasFarQuorum() }

// Age is how long ago the WAL that follows a position was confirmed, or zero if none has been.
func (a *Acker) Age(at wal.LSN) time.Duration { return a.timings.age(at, uptime()) }

// Collect reports what cannot be computed from a status document.
func (a *Acker) Collect(m *metrics.Scrape) { m.Histogram(a.timings.acknowledgement) }
