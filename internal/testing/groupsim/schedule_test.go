package groupsim

// This file has all that can happen in a history, and what an operator may not do.

import (
	"math/rand/v2"
	"slices"

	"github.com/walproxy/walproxy/internal/ballot"
)

// action is one kind of step, and how likely it is on average.
type action struct {
	weight int
	take   func(*world)
}

var actions = []action{
	{8, (*world).commit},
	{2, func(w *world) { w.anyServer().write() }},
	{12, func(w *world) { w.anyProxy().work() }},
	{4, (*world).settle},
	{8, (*world).takeProxyStep},
	{3, (*world).replicate},

	{4, (*world).beginHandover},
	{16, (*world).advanceHandover},
	{1, (*world).interruptHandover},
	{2, (*world).resume},
	{2, (*world).rebuildServer},

	{3, (*world).cutLink},
	{1, (*world).partition},
	{2, (*world).heal},
	{2, func(w *world) { w.anyProxy().restart() }},
	{2, func(w *world) { w.anyProxy().replaceDisk() }},
	{1, (*world).crashServer},
}

// schedule has each action as many times as it is likely.
type schedule []func(*world)

// newSchedule gives each history its own mix. Some faults only do harm when others are rare.
func (w *world) newSchedule() schedule {
	s := make(schedule, 0, 256)
	for _, a := range actions {
		for range w.random.IntN(3*a.weight) + a.weight/4 {
			s = append(s, a.take)
		}
	}
	return s
}

func (s schedule) pick(random *rand.Rand) func(*world) { return s[random.IntN(len(s))] }

// anyServerThat returns nil if there is none.
func (w *world) anyServerThat(fits func(*server) bool) *server {
	first := w.random.IntN(groupSize)
	for i := range groupSize {
		if s := w.servers[(first+i)%groupSize]; !s.down && fits(s) {
			return s
		}
	}
	return nil
}

// commit has a primary write, and some of its proxies acknowledge.
func (w *world) commit() {
	s := w.anyServerThat(func(s *server) bool { return s.reign != nil })
	if s == nil {
		return
	}
	s.write()
	for _, p := range w.proxies {
		p.receiveEarly()
	}
	if w.ahead && w.oneIn(2) {
		w.commitAhead(s)
		return
	}
	if w.oneIn(6) {
		return
	}
	s.flush()
	for _, p := range w.proxies {
		if !w.oneIn(4) {
			p.receive()
			p.acknowledge()
		}
	}
}

var proxySteps = []func(*proxy){
	(*proxy).watch, (*proxy).follow, (*proxy).receive, (*proxy).receiveEarly,
	(*proxy).learn, (*proxy).storeMark, (*proxy).acknowledge,
}

func (w *world) takeProxyStep() { proxySteps[w.random.IntN(len(proxySteps))](w.anyProxy()) }

// replicate has a standby stream from any proxy, even during its handover or after it.
func (w *world) replicate() {
	s := w.anyServerThat(func(s *server) bool { return s.reign == nil })
	p := w.anyProxy()
	if s != nil && p.answers(s.machine) && p.log.oldest <= s.end() {
		s.streamFrom(p, p.log.confirmed)
	}
}

func (w *world) beginHandover() {
	s := w.anyServerThat(func(s *server) bool { return s.reign == nil && s.handover == nil })
	if s == nil {
		return
	}
	isConcurrent := w.anyServerThat(func(s *server) bool { return s.handover != nil }) != nil
	h := s.beginHandover()
	h.step()
	if isConcurrent && h.refusal == nil {
		w.event("handover runs beside another", h)
	}
}

// advanceHandover takes a few steps, of which the last is the promotion.
func (w *world) advanceHandover() {
	s := w.anyServerThat(func(s *server) bool { return s.handover != nil })
	for s != nil && s.handover != nil {
		switch h := s.handover; {
		case !h.isReady():
			h.step()
		case s.history.Timeline == h.readyOn:
			s.promote()
		default:
			// It has followed another heir since. To promote it now is a promotion by hand, which may lose commits.
			s.handover = nil
		}
		if w.oneIn(3) {
			return
		}
	}
}

// interruptHandover kills one, which leaves its fences and its ballot where they are.
func (w *world) interruptHandover() {
	if s := w.anyServerThat(func(s *server) bool { return s.handover != nil }); s != nil {
		w.event("handover is interrupted", s.handover)
		s.handover = nil
	}
}

// resume is the operator's word that no standby which counts on the proxy has
// been promoted, or will be. A handover that has yet to recheck it may go on.
func (w *world) resume() {
	p := w.anyProxy()
	if p.down || p.log == nil || !p.log.Fenced() {
		return
	}
	p.watch()
	if !p.log.Fenced() || w.wouldAbandonHeir(p.log.Standing) {
		return
	}
	for _, s := range w.servers {
		if s.handover != nil && s.handover.countsOn(p) {
			w.event("handover is abandoned", s.handover)
			s.handover = nil
		}
	}
	p.resume()
}

// wouldAbandonHeir reports that a resume gives up the ballot of a server which has been promoted.
func (w *world) wouldAbandonHeir(s ballot.Standing) bool {
	return slices.ContainsFunc(w.reigns, func(r *reign) bool {
		return r.ballot > s.Spent && r.ballot <= s.Promise.Lossy()
	})
}

// hasAbandonedHeir reports that a handover has gone on without a proxy that was resumed.
// No commit may be lost even so. But that proxy cannot know that its own WAL had
// no quorum, so it rightly raises an alarm, and may stand in a failover's way.
func (w *world) hasAbandonedHeir() bool { return slices.ContainsFunc(w.resumed, w.wouldAbandonHeir) }

// rebuildServer copies only the newest heir, so that no ballot is lost with a server's disk.
func (w *world) rebuildServer() {
	primary := w.newestReign().server
	s := w.anyServer()
	if s != primary && !primary.down && s.handover == nil {
		s.rebuild(primary)
	}
}

func (w *world) crashServer() {
	s := w.anyServer()
	if s.down {
		return
	}
	s.crash()
	s.down = w.oneIn(2)
	if s.handover != nil && !s.handover.isReady() {
		s.handover = nil
	}
}

func (w *world) cutLink() {
	a := w.anyProxy().id
	b := w.random.IntN(len(w.cut))
	w.cut[a][b] = a != b
	w.cut[b][a] = a != b
	w.counts["link is cut"]++
}

// partition puts each machine on one of two sides.
func (w *world) partition() {
	sides := w.random.Uint32()
	for a := range w.cut {
		for b := range w.cut {
			w.cut[a][b] = sides>>a&1 != sides>>b&1
		}
	}
	w.counts["network is partitioned"]++
}

// heal mends the network, and starts one server if it is down.
func (w *world) heal() {
	clear(w.cut[:])
	w.anyServer().down = false
}
