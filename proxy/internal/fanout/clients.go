// Package fanout sends the log to streaming clients, and takes their reports.
//
// Clients that synchronous_standby_names lists are written to by whichever
// goroutine changed the log. One goroutine does the same for the rest, in rounds
// that batch a busy log's small writes. Neither ever blocks: what cannot be
// sent at once falls to the client's own goroutine.
package fanout

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/proxy/internal/archiving"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// silenceInterval is how often clients.timeout is looked at.
const silenceInterval = 200 * time.Millisecond

// Clients is all that are streaming.
type Clients struct {
	settings *settings.Live
	store    *store.Store
	archive  *archiving.Archive
	grant    grant

	compressionTurns chan struct{}

	quorumChanged, xminsChanged event.Event

	mu      sync.Mutex // held to replace members
	members atomic.Pointer[members]
	serial  uint64 // of the newest client
	tally   tally

	// News that no round has taken up yet.
	hasConfirmed, hasEarly atomic.Bool
	roundWanted            event.Signal
	// delayed is how much of clients.batch_delay that news has spent already, on its way into the log.
	delayed atomic.Int64
}

// New returns a set with no clients, which follows the store and the settings.
func New(live *settings.Live, dataDir *store.Store, archive *archiving.Archive) *Clients {
	set := &Clients{settings: live, store: dataDir, archive: archive, roundWanted: event.NewSignal()}
	set.compressionTurns = newCompressionTurns()
	set.members.Store(&members{})
	dataDir.OnConfirmed(set.sendConfirmed)
	dataDir.OnTailChange(set.sendEarly)
	dataDir.OnDelay(func(delay time.Duration) { set.delayed.Store(int64(delay)) })
	dataDir.OnUnfence(set.Revoke)
	live.OnChange(set.applyRule)
	return set
}

// OnQuorumChange calls listener when the rule or Reached may have changed.
func (set *Clients) OnQuorumChange(listener func()) { set.quorumChanged.Listen(listener) }

// OnXminsChange calls listener when the upstream should hear of EachXmins at once.
func (set *Clients) OnXminsChange(listener func()) { set.xminsChanged.Listen(listener) }

// Run serves the asynchronous clients and applies clients.timeout, until ctx ends.
func (set *Clients) Run(ctx context.Context) {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	rounds.Go(func() { set.sendRounds(ctx) })
	for backoff.Sleep(ctx, silenceInterval) {
		configured := &set.settings.Get().Clients.Timeout
		now := time.Now()
		for _, c := range set.All() {
			if timeout := *cmp.Or(c.Timeout, configured); timeout > 0 {
				c.checkSilence(now, timeout)
			}
		}
	}
}

// All returns the clients, oldest first. The caller must not change the list.
func (set *Clients) All() []*Client { return set.members.Load().all }

func (set *Clients) add(c *Client) {
	set.mu.Lock()
	set.serial++
	c.serial = set.serial
	c.synchronous.Store(set.settings.Get().Rule.Names(c.name))
	set.members.Store(set.members.Load().with(c))
	set.mu.Unlock()
	set.grant.offer(c)
}

func (set *Clients) remove(c *Client) {
	c.hasLeft.Store(true)
	c.updateQuorum()
	set.mu.Lock()
	set.members.Store(set.members.Load().without(c))
	set.mu.Unlock()
	if set.grant.takeFrom(c) {
		set.offerGrant()
	}
	if c.currentXmins() != (slots.Xmins{}) {
		set.xminsChanged.Fire()
	}
}

// applyRule follows a reload: commits may be waiting for a quorum that is no longer asked for.
func (set *Clients) applyRule() {
	set.regroup()
	set.quorumChanged.Fire()
}

// regroup sorts the clients by the current rule, and counts them again.
func (set *Clients) regroup() {
	set.mu.Lock()
	defer set.mu.Unlock()
	rule := set.settings.Get().Rule
	next := &members{}
	for _, c := range set.All() {
		c.synchronous.Store(rule.Names(c.name))
		next = next.with(c)
	}
	set.members.Store(next)

	set.tally.mu.Lock()
	defer set.tally.mu.Unlock()
	set.recount(set.basisNow(rule))
}

// HasFarQuorum reports a listed client that may acknowledge early bytes.
func (set *Clients) HasFarQuorum() bool {
	return slices.ContainsFunc(set.members.Load().synchronous, func(c *Client) bool { return c.ahead })
}

// AskCandidates forwards the upstream's wish for a reply, which is how a primary
// that is shutting down gets pg_receivewal to flush.
func (set *Clients) AskCandidates() {
	for _, c := range set.members.Load().synchronous {
		c.ask()
	}
}

// EachXmins visits what the clients without a slot keep from vacuum.
func (set *Clients) EachXmins(visit func(xmins slots.Xmins, name string)) {
	for _, c := range set.All() {
		if c.Slot == nil {
			visit(c.currentXmins(), c.name)
		}
	}
}

// DisconnectCaughtUp ends the clients that have all the confirmed WAL. The rest are left to get it.
func (set *Clients) DisconnectCaughtUp(reason error) {
	for _, c := range set.All() {
		if c.hasEverything() {
			c.Disconnect(reason)
		}
	}
}
