package fanout

import (
	"sync"

	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/wal"
)

// This file is which clients count for the quorum, and how far that has got.

// tally has each listed client's standing, so that a report need not look at the others.
type tally struct {
	mu     sync.Mutex
	counts *quorum.Tally
	basis  basis
	// announced is what the listeners last heard of, unless they may have seen a recount since.
	announced    reach
	wasRecounted bool
}

// basis is all that can change a client's standing behind its back. Under another, everyone is counted again.
type basis struct {
	rule              *quorum.Rule
	timeline, rewinds uint32
	// A reader becomes void only with a fork or a retraction, and under the same lock.
	retractions uint64
}

// reach is how far the quorum has got.
type reach struct {
	write, flush, apply wal.LSN
	met                 bool
}

// standing is what a client counts for while the log is on a timeline. With no flush position, that is nothing.
func (c *Client) standing(timeline uint32) quorum.Standby {
	p := c.progress()
	if c.reader.IsVoid() { // it is about to be disconnected
		return quorum.Standby{}
	}
	if c.Timeline == timeline && c.caughtUp.Load() && c.sentEnd() != 0 && !c.hasLeft.Load() {
		return quorum.Standby{Name: c.name, Write: p.write, Flush: p.flush, Apply: p.apply}
	}
	return quorum.Standby{}
}

// Candidates appends the clients that count for the quorum.
func (set *Clients) Candidates(standbys []quorum.Standby) []quorum.Standby {
	timeline := set.basisNow(nil).timeline
	for _, c := range set.members.Load().synchronous {
		if standing := c.standing(timeline); standing.Flush != 0 {
			standbys = append(standbys, standing)
		}
	}
	return standbys
}

// Reached is the rule's Reached for the Candidates, at a cost that does not grow with their number.
func (set *Clients) Reached(rule *quorum.Rule) (write, flush, apply wal.LSN, met bool) {
	set.tally.mu.Lock()
	defer set.tally.mu.Unlock()
	set.recountIfStale(rule)
	return set.tally.counts.Reached()
}

// updateQuorum follows a change in a client's standing, and announces it if the quorum has moved.
func (c *Client) updateQuorum() {
	if c.synchronous.Load() && c.set.enter(c) {
		c.set.quorumChanged.Fire()
	}
}

func (set *Clients) enter(c *Client) (isNews bool) {
	t := &set.tally
	t.mu.Lock()
	defer t.mu.Unlock()
	set.recountIfStale(set.settings.Get().Rule)
	t.counts.Set(c.serial, c.standing(t.basis.timeline))
	var now reach
	now.write, now.flush, now.apply, now.met = t.counts.Reached()
	isNews = t.wasRecounted || t.announced != now
	t.announced = now
	t.wasRecounted = false
	return isNews
}

func (set *Clients) basisNow(rule *quorum.Rule) basis {
	log, err := set.store.Log()
	if err != nil { // so there is no client either
		return basis{rule: rule}
	}
	state := log.State()
	return basis{rule: rule, timeline: state.Timeline, rewinds: state.Rewinds, retractions: state.Retractions}
}

// recountIfStale needs tally.mu.
func (set *Clients) recountIfStale(rule *quorum.Rule) {
	if now := set.basisNow(rule); set.tally.counts == nil || now != set.tally.basis {
		set.recount(now)
	}
}

// recount needs tally.mu.
func (set *Clients) recount(on basis) {
	t := &set.tally
	t.counts = quorum.NewTally(on.rule)
	t.basis = on
	t.wasRecounted = true
	for _, c := range set.members.Load().synchronous {
		t.counts.Set(c.serial, c.standing(on.timeline))
	}
}
