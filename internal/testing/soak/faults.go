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
		link := pick(s, []*testbed.Link{
			s.primary.fromProxy, s.primary.fromProxy, s.tapLink, standby.toProxy, s.farLink,
		})
		s.inflict(
			kill("the primary", s.primary.Process),
			kill("a standby", pick(s, []*testbed.Process{standby.Process, s.remote.Process})),
			kill("the tap", s.tap.Process),
			kill("the near proxy", s.near.Process),
			kill("the far proxy", s.far.Process),
			s.cut(link), s.stall(link), s.primaryLosesPower(), s.proxyLosesPower(), s.bothLosePower(),
		)
		s.pause(300 * time.Millisecond)
	}
	s.pause(pick(s, []time.Duration{100 * time.Millisecond, time.Second, time.Second, 6 * time.Second}))
	s.heal(nil)
}

func kill(victim string, process *testbed.Process) fault {
	return fault{"kill -9 of " + victim, process.Running(), process.Kill}
}

func (s *soak) cut(link *testbed.Link) fault   { return s.breakLink("cut link", link, link.Cut) }
func (s *soak) stall(link *testbed.Link) fault { return s.breakLink("stalled link", link, link.Stall) }

func (s *soak) breakLink(name string, link *testbed.Link, cause func()) fault {
	return fault{name, !slices.Contains(s.broken, link), func() {
		s.broken = append(s.broken, link)
		cause()
	}}
}

func (s *soak) primaryLosesPower() fault {
	return fault{"power loss of the primary", s.powerLoss && s.primary.Running(), func() { s.cutPower(s.primary.disk) }}
}

func (s *soak) proxyLosesPower() fault {
	return fault{"power loss of the near proxy", s.powerLoss && s.near.Running(), func() { s.cutPower(s.nearDisk) }}
}

func (s *soak) bothLosePower() fault {
	return fault{"power loss of the primary and the near proxy", s.powerLoss && s.primary.Running() && s.near.Running(),
		func() { s.cutPower(s.primary.disk, s.nearDisk) }}
}

// cutPower often holds one disk's flushes first, so that there is more to lose.
func (s *soak) cutPower(disks ...testbed.VolatileDisk) {
	if held := pick(s, disks); s.random.IntN(2) == 0 {
		held.HoldFlushes()
		defer held.ReleaseFlushes()
		s.pause(200 * time.Millisecond)
	}
	for _, disk := range disks {
		if disk == s.nearDisk {
			s.near.Kill()
		} else {
			s.primary.Kill()
			s.tap.Kill()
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

// heal restores every link and starts every process but one, in a random order.
func (s *soak) heal(except *testbed.Process) {
	var steps []func()
	for _, link := range s.broken {
		steps = append(steps, link.Restore)
	}
	s.broken = nil
	for _, process := range s.processes() {
		if process != except && !process.Running() {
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

// promote fails over as an operator would, and rebuilds the old primary as a standby.
func (s *soak) promote() {
	old := s.primary
	heir := s.someStandby()
	if s.random.IntN(2) == 0 {
		s.inflict(s.cut(heir.toProxy))
		s.pause(2 * time.Second)
	}
	s.inflict(kill("the primary", old.Process), s.stall(old.fromProxy), s.primaryLosesPower(), s.bothLosePower(),
		fault{"primary deposed while it runs", true, func() {}})
	if s.random.IntN(3) == 0 {
		s.inflict(kill("the near proxy", s.near.Process))
	}
	proxyCrashed := !s.near.Running()
	s.heal(old.Process)

	arguments := []string{"handover", "--proxy", testbed.Conninfo(s.near)}
	if proxyCrashed {
		// It may have served WAL that it had not flushed, and so not acknowledged.
		// Whoever has more of that than the new primary could not follow it.
		heir = s.furthestBeyondProxy(heir)
		arguments = append(arguments, "--proxy", testbed.Conninfo(s.far))
	}
	s.note("promotion after a handover")
	s.bed.Run(s.bed.Walproxy(), append(arguments, "--standby", heir.SuperuserConninfo())...)
	if s.random.IntN(4) == 0 { // the fence must outlast it
		s.inflict(kill("the near proxy", s.near.Process))
		s.near.Start()
	}
	heir.Promote()
	s.primary = heir
	s.tap.Settings["wal_dir"] = heir.WALDir()
	s.tap.Restart()
	s.awaitCommits()
	s.requireCommits(heir.Postgres, s.ledger.since(0))

	client := s.bed.Connect(s.near)
	defer client.Close()
	client.Row("DROP_REPLICATION_SLOT %s WAIT", heir.Name)
	s.rebuild(old)
}

// furthestBeyondProxy returns heir, unless another standby has WAL that both it and the near proxy lack.
func (s *soak) furthestBeyondProxy(heir *node) *node {
	const end = "select greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())"
	held := s.near.Status().Received.LSN
	for _, n := range s.nodes {
		if n != s.primary && n.LSN(end) > max(held, heir.LSN(end)) {
			heir = n
		}
	}
	return heir
}
