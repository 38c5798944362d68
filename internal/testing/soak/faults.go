package main

import (
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// A fault lasts until heal.
type fault struct {
	name string
	// possible is false if the victim is down already, so that counts are of real faults.
	possible bool
	cause    func()
}

func pick[T any](s *soak, from []T) T { return from[s.random.IntN(len(from))] }

// inflict causes one of the faults, if any is possible.
func (s *soak) inflict(faults ...fault) {
	faults = slices.DeleteFunc(faults, func(f fault) bool { return !f.possible })
	if len(faults) > 0 {
		f := pick(s, faults)
		s.note(f.name)
		f.cause()
	}
}

// disturb overlaps up to three faults, some for longer than the timeouts, and heals them.
func (s *soak) disturb() {
	for range 1 + s.random.IntN(3) {
		standby := s.someStandby()
		proxy := pick(s, s.members)
		link := pick(s, []*testbed.Link{
			proxy.links[s.primary], proxy.links[s.primary], s.tapLink, standby.toSource, s.farLink,
		})
		s.inflict(
			kill("the primary", s.primary.Process),
			kill("a standby", pick(s, []*testbed.Process{standby.Process, s.remote.Process})),
			kill("the tap", s.tap.Process),
			kill("a proxy of the group", proxy.Process),
			kill("the far proxy", s.far.Process),
			s.cut(link), s.stall(link), s.stallWalsender(proxy), s.replaceDisk(proxy), s.tapAStandby(standby),
			s.primaryLosesPower(), s.proxyLosesPower(proxy), s.allLosePower(),
		)
		s.pause(300 * time.Millisecond)
	}
	s.pause(pick(s, []time.Duration{100 * time.Millisecond, time.Second, time.Second, 6 * time.Second}))
	s.heal()
}

func kill(victim string, process *testbed.Process) fault {
	return fault{"kill -9 of " + victim, process.Running(), process.Kill}
}

func (s *soak) cut(link *testbed.Link) fault   { return s.breakLink("cut link", link, link.Cut) }
func (s *soak) stall(link *testbed.Link) fault { return s.breakLink("stalled link", link, link.Stall) }

// stallWalsender lets acknowledgements through, so a proxy can go on acknowledging ahead.
func (s *soak) stallWalsender(m *member) fault {
	link := m.links[s.primary]
	return s.breakLink("stalled walsender", link, link.StallFromTarget)
}

func (s *soak) tapAStandby(standby *node) fault {
	return fault{"tap on a standby", s.tap.Running(), func() { s.pointTap(standby.Postgres) }}
}

func (s *soak) breakLink(name string, link *testbed.Link, cause func()) fault {
	return fault{name, !slices.Contains(s.broken, link), func() {
		s.broken = append(s.broken, link)
		cause()
	}}
}

// isolatePrimary leaves every proxy waiting for a host that never answers.
func (s *soak) isolatePrimary() fault {
	return fault{"primary deposed while it is silent", true, func() {
		for _, m := range s.members {
			s.stall(m.links[s.primary]).cause()
		}
	}}
}

// replaceDisk takes one disk at a time: a commit may be on two proxies alone.
func (s *soak) replaceDisk(m *member) fault {
	return fault{"replaced disk of a proxy", s.replaced == nil, func() {
		s.replaced = m
		s.erase(m.Proxy)
		if s.powerLoss { // or a later one would bring back some of the files
			s.bed.Run("/bin/sync", "--file-system", m.disk.Dir)
		}
	}}
}

func (s *soak) primaryLosesPower() fault {
	return fault{"power loss of the primary", s.powerLoss && s.primary.Running(), func() { s.cutPower(s.primary.disk) }}
}

func (s *soak) proxyLosesPower(m *member) fault {
	return fault{"power loss of a proxy", s.powerLoss && m.Running(), func() { s.cutPower(m.disk) }}
}

func (s *soak) allLosePower() fault {
	disks := []testbed.VolatileDisk{s.primary.disk}
	for _, m := range s.members {
		disks = append(disks, m.disk)
	}
	possible := s.powerLoss && s.primary.Running()
	return fault{"power loss of the primary and the whole group", possible, func() { s.cutPower(disks...) }}
}

// cutPower often holds one disk's flushes first, so that there is more to lose.
func (s *soak) cutPower(disks ...testbed.VolatileDisk) {
	if held := pick(s, disks); s.random.IntN(2) == 0 {
		held.HoldFlushes()
		defer held.ReleaseFlushes()
		s.pause(200 * time.Millisecond)
	}
	if slices.Contains(disks, s.primary.disk) {
		s.primary.Kill()
		s.tap.Kill()
	}
	for _, m := range s.members {
		if slices.Contains(disks, m.disk) {
			m.Kill()
		}
	}
	for _, disk := range disks {
		disk.LosePower()
	}
}

func (s *soak) someStandby() *node {
	for {
		if n := pick(s, s.nodes); n != s.primary {
			return n
		}
	}
}

// heal restores every link and starts every process, in a random order.
func (s *soak) heal() {
	broken := s.broken
	s.broken = nil
	s.revive(broken)
	s.pointTap(s.primary.Postgres)
}

// revive restores some links, and starts every process but the exceptions.
func (s *soak) revive(links []*testbed.Link, exceptions ...*testbed.Process) {
	var steps []func()
	for _, link := range links {
		steps = append(steps, link.Restore)
	}
	for _, process := range s.processes() {
		if !slices.Contains(exceptions, process) && !process.Running() {
			if process.Wait() >= 0 {
				s.bed.Fatalf("%s has ended by itself", process.Name)
			}
			steps = append(steps, process.Launch)
			defer process.WaitReady()
		}
	}
	for _, i := range s.random.Perm(len(steps)) {
		steps[i]()
		s.pause(200 * time.Millisecond)
	}
}
