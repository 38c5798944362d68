package main

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var loggedAlarm = regexp.MustCompile(`.*("lost_commits":[1-9]|no longer acknowledging ahead).*`)

// awaitCommits fails unless the primary gets to commit again. One commit for
// each writer may have been on its way already.
func (s *soak) awaitCommits() {
	before := s.ledger.count()
	s.bed.Until("commits on "+s.primary.Name, func() bool {
		elsewhere := func(c commit) bool { return c.node != s.primary }
		return len(slices.DeleteFunc(s.ledger.since(before), elsewhere)) > writersPerNode
	})
}

// checkHealth comes when no fault is in force.
func (s *soak) checkHealth() {
	for _, process := range s.processes() {
		if !process.Running() {
			s.bed.Fatalf("%s has ended by itself", process.Name)
		}
	}
	for _, proxy := range s.proxies() {
		// Status itself fails on an acknowledgement that goes too far.
		if state := proxy.Status(); state.LostCommits > 0 || len(state.Damage) > 0 || state.Ahead.Alarm != "" {
			s.bed.Fatalf("%s reports lost commits, damage or a contradiction: %+v", proxy.Name, state)
		}
		// The log also has an alarm that has since ended, or has gone with a disk.
		if alarm := loggedAlarm.FindString(proxy.Log()); alarm != "" {
			s.bed.Fatalf("%s has raised an alarm: %s", proxy.Name, alarm)
		}
	}
}

// requireCommits fails unless a server has these commits.
func (s *soak) requireCommits(server *testbed.Postgres, commits []commit) {
	present := map[string]bool{}
	for id := range strings.FieldsSeq(server.SQL("select id from ledger")) {
		present[id] = true
	}
	lost := slices.DeleteFunc(commits, func(c commit) bool { return present[strconv.FormatInt(c.id, 10)] })
	if len(lost) > 0 {
		s.bed.Fatalf("%s lacks %d commits that returned; the first is %d, from %s at %s",
			server.Name, len(lost), lost[0].id, lost[0].node.Name, lost[0].at.UTC())
	}
}

// compareServers comes once the workload has stopped.
func (s *soak) compareServers() {
	s.primary.WaitFor("select count(*) = 0 from pg_stat_activity where query like 'insert into ledger%'")
	want := s.primary.Digest()
	for _, server := range s.servers() {
		if server != s.primary.Postgres {
			server.CatchUp(s.primary.Postgres)
		}
		s.requireCommits(server, s.ledger.since(0))
		if got := server.Digest(); got != want {
			s.bed.Fatalf("%s has\n%s\nbut the primary has\n%s", server.Name, got, want)
		}
		for line := range strings.Lines(server.Log()) {
			// A kill can reach the process that delays a server's flushes just before it reaches the server.
			if strings.Contains(line, "PANIC:") && !strings.Contains(line, "Function not implemented") {
				s.bed.Fatalf("%s: %s", server.Name, line)
			}
		}
	}
}

// retractions come from the log, because the proxy's counters restart with it.
func retractions(proxy *testbed.Proxy) int { return strings.Count(proxy.Log(), `"msg":"retracting`) }
