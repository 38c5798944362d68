package main

import (
	"slices"
	"strings"
	"syscall"
	"time"
)

// A condition is what a handover has to cope with, besides the loss of the primary.
type condition string

const (
	allWell       condition = "every proxy well"
	silentPrimary condition = "every proxy well, and the old primary silent"
	proxyDown     condition = "a proxy down"
	proxyEmpty    condition = "a proxy on a new disk"
	proxyStalled  condition = "a proxy stalled"
)

// conditions has each as often as it is to be met. ANY 2 allows for one proxy in trouble.
var conditions = []condition{
	allWell, allWell, allWell, allWell, silentPrimary, proxyDown, proxyEmpty, proxyStalled, proxyStalled, proxyStalled,
}

// failover is one promotion.
type failover struct {
	*soak
	old, heir *node
	condition condition
	// victim is the proxy in trouble, if the condition has one.
	victim *member
}

// failOver does as an operator would, and rebuilds the old primary as a standby.
func (s *soak) failOver() {
	f := failover{
		soak:      s,
		old:       s.primary,
		heir:      s.someStandby(),
		condition: pick(s, conditions),
		victim:    pick(s, s.members),
	}
	if s.ahead && s.random.IntN(2) == 0 {
		f.commitIntoHeldTails()
	} else {
		f.causeLag()
	}
	f.losePrimary()
	f.troubleVictim()
	f.handOver()
	f.promote()
	f.rejoin()
}

// causeLag often leaves the heir or a proxy behind the rest.
func (f *failover) causeLag() {
	if f.random.IntN(2) == 0 {
		return
	}
	f.inflict(f.cut(f.heir.toSource), f.cut(pick(f.soak, f.members).links[f.old]))
	f.pause(2 * time.Second)
}

// commitIntoHeldTails has commits return that only the tap has delivered. The links stay stalled.
func (f *failover) commitIntoHeldTails() {
	f.awaitAhead()
	for _, m := range f.members {
		f.stallWalsender(m).cause()
	}
	time.Sleep(100 * time.Millisecond) // for the commits that a walsender had delivered
	before := f.ledger.count()
	f.pause(time.Second)
	if held := f.ledger.count() - before; held > 0 { // there are none at the end of a segment
		f.heldCommits += held
		f.note("failover with commits in the held tail")
	}
}

// losePrimary ends with every proxy running. Links stay broken, so that only the handover can feed an heir that lags.
func (f *failover) losePrimary() {
	if f.condition == silentPrimary {
		f.inflict(f.isolatePrimary())
	} else {
		f.inflict(kill("the primary", f.old.Process), f.primaryLosesPower(), f.allLosePower(),
			fault{"primary deposed while it runs", true, func() {}})
	}
	if f.random.IntN(4) == 0 {
		f.inflict(kill("a proxy of the group", pick(f.soak, f.members).Process))
	}
	// A proxy may have served WAL that it had not flushed, and so not acknowledged.
	f.mayOvershoot = slices.ContainsFunc(f.members, func(m *member) bool { return !m.Running() })
	f.revive(nil, f.old.Process)
}

func (f *failover) troubleVictim() {
	switch f.condition {
	case proxyDown:
		f.inflict(kill("a proxy of the group", f.victim.Process))
	case proxyEmpty:
		f.inflict(f.replaceDisk(f.victim))
		f.victim.Launch() // it is not ready until it has a primary
	}
}

func (f *failover) handOver() {
	run := f.handovers.start(f.heir)
	if f.condition == proxyStalled {
		f.stallVictim(run)
	}
	output := run.finish(f.condition)
	f.note("handover with " + string(f.condition))
	f.mayOvershoot = f.mayOvershoot || strings.Contains(output, "going on without")
}

// stallVictim strikes at any moment, or else just after the fence, since most of a handover comes before that.
func (f *failover) stallVictim(run *handover) {
	if f.random.IntN(2) == 0 {
		f.pause(f.handovers.usualTime())
	} else {
		run.awaitFence()
	}
	f.victim.Signal(syscall.SIGSTOP)
	switch {
	case !run.Running():
		f.note("proxy stalled just after a handover")
		f.condition = allWell
	case run.hasFenced():
		f.note("proxy stalled in a handover, after the fence")
	default:
		f.note("proxy stalled in a handover, before the fence was complete")
	}
}

func (f *failover) wakeVictim() {
	if f.victim.Running() {
		f.victim.Signal(syscall.SIGCONT)
	}
}

// promote requires commits while the victim may still be in trouble.
func (f *failover) promote() {
	if f.random.IntN(2) == 0 {
		f.wakeVictim()
	}
	if m := pick(f.soak, f.members); m != f.victim && f.random.IntN(3) == 0 { // the fence must outlast it
		f.inflict(kill("a proxy of the group", m.Process))
		m.Start()
	}
	f.heir.Promote()
	f.primary = f.heir
	if f.random.IntN(2) == 0 {
		f.pointTap(f.heir.Postgres)
	} else {
		f.note("tap left on the deposed primary")
	}
	f.awaitCommits()
}

// rejoin lets the old primary run on until every proxy has left it, so that it has its chance to commit.
func (f *failover) rejoin() {
	f.wakeVictim()
	f.revive(f.broken, f.old.Process)
	f.awaitGroup()
	f.pointTap(f.heir.Postgres)
	f.dropSlot(f.heir.source.Proxy, f.heir.Name)
	f.rebuild(f.old.Postgres, f.old.source.Proxy)
	f.requireCommits(f.heir.Postgres, f.ledger.since(0))
}
