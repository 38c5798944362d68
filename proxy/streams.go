package proxy

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/quorum"
)

// paceBurst is how many rounds go out undelayed after a quiet spell, so that a
// lone commit, its early bytes and its confirmation are never held back.
const paceBurst = 4

// streamSet is the streaming clients. Those that synchronous_standby_names
// lists are served by whoever has news. One goroutine serves the rest, in
// rounds that batch a busy log's small writes.
type streamSet struct {
	server *Server

	mu      sync.Mutex // held to replace members
	members atomic.Pointer[members]

	// News not yet taken up by a round.
	hasConfirmed, hasEarly atomic.Bool
	wake                   chan struct{}
}

// members never changes once published, so the commit path reads it without a lock.
type members struct {
	all, synchronous, asynchronous, asynchronousEarly []*stream
}

func newStreamSet(s *Server) *streamSet {
	set := &streamSet{server: s, wake: make(chan struct{}, 1)}
	set.members.Store(&members{})
	return set
}

// regroup publishes the streams that change returns, sorted by the current rule.
func (set *streamSet) regroup(change func(all []*stream) []*stream) {
	set.mu.Lock()
	defer set.mu.Unlock()
	rule := set.server.settings.Load().rule
	next := &members{all: change(slices.Clone(set.members.Load().all))}
	for _, s := range next.all {
		synchronous := rule.Names(s.name)
		if s.synchronous.Store(synchronous); synchronous {
			next.synchronous = append(next.synchronous, s)
		} else if next.asynchronous = append(next.asynchronous, s); s.early {
			next.asynchronousEarly = append(next.asynchronousEarly, s)
		}
	}
	set.members.Store(next)
}

func (set *streamSet) add(s *stream) {
	set.regroup(func(all []*stream) []*stream { return append(all, s) })
	set.server.release.offer(s)
}

func (set *streamSet) remove(s *stream) {
	set.regroup(func(all []*stream) []*stream {
		return slices.DeleteFunc(all, func(other *stream) bool { return other == s })
	})
	set.server.release.withdraw(s, set)
	if s.synchronous.Load() {
		set.server.acker.update()
	}
	if s.currentHold() != (hold{}) {
		set.server.feedback.refresh()
	}
}

func (set *streamSet) all() []*stream { return set.members.Load().all }

// announce passes on a change in the log: to all clients if confirmed, and otherwise to early ones.
func (set *streamSet) announce(confirmed bool) {
	m := set.members.Load()
	if len(m.synchronous) > 0 {
		scratch := batches.Get().(*[batchSize]byte)
		for _, s := range m.synchronous {
			if confirmed || s.early {
				s.sender.push(scratch)
			}
		}
		batches.Put(scratch)
	}
	news, audience := &set.hasEarly, m.asynchronousEarly
	if confirmed {
		news, audience = &set.hasConfirmed, m.asynchronous
	}
	if len(audience) > 0 && !news.Swap(true) {
		signal(set.wake)
	}
}

// pacing spaces rounds out like a token bucket.
type pacing struct{ due time.Time }

// wait returns how long to hold back a round that is wanted now.
func (p *pacing) wait(now time.Time, interval time.Duration) time.Duration {
	if earliest := now.Add(-paceBurst * interval); p.due.Before(earliest) {
		p.due = earliest
	}
	p.due = p.due.Add(interval)
	return min(interval, p.due.Sub(now))
}

// pace serves the asynchronous clients until ctx ends.
func (set *streamSet) pace(ctx context.Context) {
	var pacing pacing
	scratch := new([batchSize]byte)
	for {
		select {
		case <-ctx.Done():
			return
		case <-set.wake:
		}
		if wait := pacing.wait(set.server.clock.Now(), set.server.settings.Load().Clients.BatchDelay); wait > 0 {
			set.server.sleep(ctx, wait)
		}
		set.hasEarly.Store(false)
		confirmed := set.hasConfirmed.Swap(false)
		m := set.members.Load()
		audience := m.asynchronousEarly
		if confirmed {
			audience = m.asynchronous
		}
		for _, s := range audience {
			if s.sender.push(scratch) {
				runtime.Gosched() // a thousand runnable goroutines would keep the upstream's waiting
			}
		}
	}
}

// candidates appends the clients that count for the quorum.
func (set *streamSet) candidates(standbys []quorum.Standby) []quorum.Standby {
	synchronous := set.members.Load().synchronous
	if len(synchronous) == 0 {
		return standbys
	}
	timeline := synchronous[0].wal.History().Timeline
	for _, s := range synchronous {
		s.mu.Lock()
		p := s.reported
		s.mu.Unlock()
		if s.timeline == timeline && s.caughtUp.Load() && s.sentEnd() != 0 && p.flush != 0 {
			standbys = append(standbys, quorum.Standby{Name: s.name, Write: p.write, Flush: p.flush, Apply: p.apply})
		}
	}
	return standbys
}

// askCandidates forwards the upstream's wish for a reply, which is how a primary
// that is shutting down gets pg_receivewal to flush.
func (set *streamSet) askCandidates() {
	for _, s := range set.members.Load().synchronous {
		s.ask()
	}
}

func (s *stream) currentHold() hold {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hold
}

// hasEverything goes by the client's word, and asks for it if need be: closing
// the socket could discard WAL that was sent and has not arrived.
func (s *stream) hasEverything() bool {
	confirmed := s.wal.State().Confirmed
	s.mu.Lock()
	written := s.reported.write
	s.mu.Unlock()
	if max(s.start, written) >= confirmed {
		return true
	}
	if s.sentEnd() >= confirmed {
		s.ask()
	}
	return false
}

// checkStreams applies clients.timeout and upstream.max_outage.
func (s *Server) checkStreams() error {
	file, now, outage := s.settings.Load(), s.clock.Now(), s.follower.outage()
	giveUp := file.Upstream.MaxOutage > 0 && outage > file.Upstream.MaxOutage && !s.follower.isFenced()
	for _, stream := range s.streams.all() {
		if file.Clients.Timeout > 0 {
			stream.checkSilence(now, file.Clients.Timeout)
		}
		if giveUp && stream.hasEverything() {
			stream.disconnect(pgserver.Errorf("57P01", "walproxy has been without its upstream for longer than upstream.max_outage"))
		}
	}
	return nil
}
