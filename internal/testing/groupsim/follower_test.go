package groupsim

// This file stands in for proxy/internal/follow, and borrows its names.

import (
	"errors"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/wal"
)

// stream is a proxy's connection to its upstream.
type stream struct {
	server *server
	// upstream is what the server said when the connection began.
	upstream lineage.Candidate
	// heir is its ballot, if the proxy honoured that.
	heir ballot.Ballot
	// round is a learner's questions, while it is asking.
	round *round
	trust trust
}

// work takes each of a proxy's steps once.
func (p *proxy) work() {
	p.watch()
	p.follow()
	p.receive()
	p.learn()
	p.storeMark()
	p.acknowledge()
}

func (p *proxy) lineage() lineage.Lineage {
	if p.log == nil {
		return lineage.Lineage{}
	}
	return p.log.lineage()
}

func (p *proxy) isStreaming() bool {
	return p.stream != nil && p.world.connected(p.machine, p.stream.server.machine)
}

// examine reports whether a server answers, and the log may follow it.
func (p *proxy) examine(s *server) (c lineage.Candidate, ok bool) {
	if s.reign == nil || !p.world.connected(p.machine, s.machine) {
		return c, false
	}
	c = s.candidate()
	c.FailedProof = p.failedProof[s.id]
	return c, p.lineage().Judge(c, true) == nil
}

func (p *proxy) prove(s *server, c lineage.Candidate) (shared uint32, ok bool) {
	ours := lineage.WAL{Layout: layout, Digest: p.log.digest, Witness: p.log.witness}
	shared, err := p.lineage().Prove(background, ours, c, s.digest)
	if errors.Is(err, lineage.ErrUnproven) {
		p.failedProof[s.id] = true
		p.world.event("upstream fails the proof", p)
	}
	return shared, err == nil
}

// choose returns the best server, or nil.
func (p *proxy) choose() *server {
	usable := make([]lineage.Candidate, 0, groupSize)
	servers := make([]*server, 0, groupSize)
	for _, s := range p.world.servers {
		if c, ok := p.examine(s); ok {
			usable = append(usable, c)
			servers = append(servers, s)
		}
	}
	if len(usable) == 0 {
		return nil
	}
	return servers[p.lineage().Best(usable)]
}

// watch probes the other servers for a promotion.
func (p *proxy) watch() {
	if p.log == nil {
		return
	}
	first := p.world.random.IntN(groupSize)
	for i := range groupSize {
		s := p.world.servers[(first+i)%groupSize]
		if p.stream != nil && p.stream.server == s {
			continue
		}
		c, ok := p.examine(s)
		if !ok || !p.lineage().Supersedes(c) {
			continue
		}
		if _, proven := p.prove(s, c); proven {
			p.stream = nil
			p.log.amend(p.lineage().Note(c))
			p.world.event("proxy notes a promotion", p)
			return
		}
	}
}

// follow connects a proxy that has no upstream, or has given up on a silent one.
func (p *proxy) follow() {
	if p.isStreaming() || (p.log != nil && p.log.Fenced()) {
		return
	}
	p.stream = nil
	s := p.choose()
	if s == nil {
		return
	}
	c := s.candidate()
	if p.log == nil { // its slot may be anywhere
		p.createLog(s, p.world.between(0, s.flushed))
	}
	shared, proven := p.prove(s, c)
	if !proven {
		return
	}
	next := &stream{server: s, upstream: c}
	isAsBefore := p.log.lastHost == s.host.String() && p.log.history.Timeline == c.History.Timeline
	if p.lineage().IsHeir(c) {
		next.heir = c.Claim()
	}
	p.log.amend(p.lineage().Note(c))
	if !p.takeRoute(next, shared) {
		p.world.event("connection breaks on the way", p)
		return
	}
	if !p.log.Learning && !isAsBefore {
		standing := p.log.Standing
		standing.CatchUp = min(standing.CatchUp, c.Flushed)
		p.log.amend(standing)
	}
	p.log.lastHost = s.host.String()
	p.stream = next
	p.world.event("proxy connects to "+s.name, p)
}

// takeRoute reports false if the connection broke between two of its durable steps.
func (p *proxy) takeRoute(route *stream, shared uint32) bool {
	l := p.log
	if at, isAncestor := l.history.Shared(shared); isAncestor {
		at = min(at, l.confirmed)
		if !p.prepareSwitch(route, at, shared) {
			return false
		}
		l.switchTo(l.ancestor(shared), at, 0)
		p.world.event("proxy leaves a rival's branch", p)
	}
	for !p.world.cutShort() {
		at, ended := route.upstream.History.Shared(l.history.Timeline)
		if !ended && route.heir != 0 {
			l.Entered(l.history.Timeline, route.heir)
		}
		if !ended || at > l.confirmed {
			return true
		}
		if !p.prepareSwitch(route, at, l.history.Timeline) {
			return false
		}
		p.fork(route, at)
	}
	return false
}

// prepareSwitch reports false for a position that the log does not reach back to.
func (p *proxy) prepareSwitch(route *stream, at wal.LSN, shared uint32) bool {
	p.recordLoss(route, at, shared)
	if at < p.log.oldest {
		p.world.event("fork lies before a new log's start", p)
		return false
	}
	return true
}

func (p *proxy) fork(route *stream, at wal.LSN) {
	next := route.upstream.History.TimelineAt(at)
	var heir ballot.Ballot
	if next == route.upstream.History.Timeline {
		heir = route.heir
	}
	p.log.switchTo(route.server.ancestor(next), at, heir)
	p.world.event("proxy forks", p)
}

// recordLoss comes before the log drops its WAL from a position on.
func (p *proxy) recordLoss(route *stream, at wal.LSN, shared uint32) {
	switch {
	case at >= p.log.vouched():
	case route.heir.Excuses(route.upstream.History.ForksSince(shared)):
		p.world.event("WAL with no quorum is set aside", p)
	case p.world.hasAbandonedHeir():
		p.world.event("alarm follows an abandoned ballot", p)
	default:
		p.world.fail("%s raises a false alarm of lost commits when it follows %s", p.name, route.server.name)
	}
}

// receive takes flushed WAL, which replaces a held tail that differs.
func (p *proxy) receive() {
	if !p.isStreaming() {
		return
	}
	l := p.log
	s := p.stream.server
	last, ends := s.history.Shared(l.history.Timeline)
	if !ends {
		last = s.flushed
	}
	if end := p.world.deliveredOf(l.confirmed, last); end > l.confirmed {
		p.store(s.records[:end])
		l.confirmed = end
		p.world.event("proxy receives", p)
	}
	if ends && l.confirmed == last {
		p.stream = nil
	}
}

func (p *proxy) store(flushed string) {
	l := p.log
	same := l.oldest + sharedLength(l.records[l.oldest:], flushed[l.oldest:])
	switch {
	case same == wal.LSN(len(flushed)):
		flushed += l.records[same:]
	case same < l.confirmed:
		p.world.fail("%s streams from %s, which has another history", p.name, p.stream.server.name)
	case same < l.end():
		if !p.world.hasTap { // with one, the tail may never have been flushed, and does not count
			p.recordLoss(p.stream, same, l.history.Timeline)
		}
		l.retract(same)
		p.world.event("stale tail is retracted", p)
	}
	l.records = flushed
}

// receiveEarly takes WAL from the tap.
func (p *proxy) receiveEarly() {
	if !p.world.hasTap || !p.isStreaming() {
		return
	}
	s := p.stream.server
	if p.log.history.Timeline == s.history.Timeline && p.log.leadsTo(s.walCopy) && p.log.end() < s.end() {
		p.log.records = s.records
		p.world.event("proxy receives early", p)
	}
	if p.world.ahead && p.log.history.Timeline == s.history.Timeline && p.log.records == s.records {
		p.vouch()
	}
}

func (p *proxy) storeMark() {
	if p.down || p.log == nil {
		return
	}
	wasLearner := p.log.IsLearner()
	p.log.storeMark()
	if wasLearner && p.isMember() {
		p.world.event("learner catches up", p)
	}
}

func (p *proxy) acknowledge() {
	if p.isStreaming() {
		safe := max(p.log.confirmed, p.stream.trust.ahead)
		p.log.durable = max(p.log.durable, safe)
		if safe > p.log.confirmed {
			p.world.event("proxy acknowledges ahead", p)
		}
		p.stream.server.hear(p, p.log.Bound(safe))
	}
}
