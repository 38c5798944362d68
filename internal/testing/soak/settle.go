package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// settle waits until everything follows the primary again. No proxy of the group
// gets any help. Their clients get it only where PostgreSQL's own would need it.
func (s *soak) settle() {
	s.awaitCommits()
	s.awaitGroup()
	for _, n := range s.nodes {
		if n != s.primary {
			s.awaitStandby(n.Postgres, n.source.Proxy, n.source == s.replaced)
		}
	}
	farIsNew := s.replaced == s.farSource() && s.far.Status().Confirmed.LSN < s.replaced.Status().Oldest.LSN
	if farIsNew {
		s.note("far proxy rebuilt, since a new disk lacks the WAL that it needs")
		s.erase(s.far)
		s.far.Start()
	}
	s.awaitProxy(s.far)
	s.awaitStandby(s.remote, s.far, farIsNew)
	if s.random.IntN(2) == 0 { // other rounds meet a tap that is still earning its trust
		s.awaitAhead()
	}
	s.checkHealth()
}

func (s *soak) awaitGroup() {
	for _, m := range s.members {
		s.awaitProxy(m.Proxy)
	}
}

// awaitProxy waits until a proxy has the primary's WAL, and is no learner.
func (s *soak) awaitProxy(proxy *testbed.Proxy) {
	timeline := s.primary.SQL("select ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int")
	goal := s.primary.Flushed()
	proxy.WaitFor("the primary's WAL", func(state testbed.Status) bool {
		return fmt.Sprint(state.Timeline) == timeline && min(state.Confirmed.LSN, state.Durable.LSN) >= goal
	})
	s.bed.Until(proxy.Name+" to join", func() bool {
		body, err := proxy.Get("/status")
		s.bed.Must(err)
		var state struct{ Learner bool }
		s.bed.Must(json.Unmarshal([]byte(body), &state))
		return !state.Learner
	})
}

// awaitStandby waits until a standby has the latest commit. It rebuilds one that the round's faults have stranded.
func (s *soak) awaitStandby(standby *testbed.Postgres, source *testbed.Proxy, sourceIsNew bool) {
	const end = "select greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())"
	hasLatest := "select count(*) from ledger where id = " + s.primary.SQL("select max(id) from ledger")
	s.bed.Until(standby.Name+" to follow the primary", func() bool {
		switch {
		case standby.SQL(hasLatest) == "1":
			return true
		case sourceIsNew && standby.LSN(end) < source.Status().Oldest.LSN:
			s.note("standby rebuilt, since a new disk lacks the WAL that it needs")
		case s.mayOvershoot && s.isBeyondFork(standby):
			s.note("standby rebuilt, since it replayed WAL that never had a quorum")
		default:
			return false
		}
		s.rebuild(standby, source)
		return true
	})
}

func (s *soak) isBeyondFork(standby *testbed.Postgres) bool {
	news := standby.Log()[s.logged[standby.Process]:]
	return strings.Contains(news, "forked off current database system timeline")
}
