package test

import (
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// subscribed is a subscriber and a standby behind a proxy, set up as in docs/clients.md.
type subscribed struct {
	*testbed.Bed
	primary, standby, subscriber *testbed.Postgres
	proxy                        *testbed.Proxy
}

// newSubscribed returns nil before PostgreSQL 17, which brought failover slots.
func newSubscribed(t *testing.T, proxyOptions ...testbed.Option) *subscribed {
	s := &subscribed{Bed: parallelBed(t)}
	logical := testbed.Set("wal_level", "logical")
	s.primary = s.Primary("primary", smallSegments, logical)
	s.proxy = s.Proxy("proxy", s.primary, append(proxyOptions, testbed.Set("users", testbed.Users(mergesViews)))...)
	if s.Version() < 17 {
		report, _ := s.proxy.CLI("check") // a quorum without its standby is an error
		if !strings.Contains(report, "commits") || strings.Contains(report, "logical") {
			t.Errorf("this version has no such setting:\n%s", report)
		}
		return nil
	}
	waitsForProxy := testbed.Set("synchronized_standby_slots", "proxy")
	s.primary.Set("synchronized_standby_slots", "proxy")
	// The testbed's table was made in single-user mode, and such a table is never published.
	s.primary.SQL("drop table t; create table t (v text); create publication everything for table t")
	requireCLI(s.Bed, s.proxy, "standby", "slot", "create", "standby")
	s.standby = s.Standby("standby", s.proxy, logical, waitsForProxy, testbed.SetAll(testbed.Settings{
		"primary_conninfo":     testbed.Conninfo(s.proxy, "dbname=postgres"),
		"primary_slot_name":    "standby",
		"hot_standby_feedback": "on",
	}))
	s.proxy.Settings["upstream.conninfo"] = testbed.MultiHostConninfo([]testbed.Endpoint{s.primary, s.standby})
	s.proxy.Reload()
	s.subscriber = s.Primary("subscriber", smallSegments)
	s.subscriber.SQL("create subscription changes connection $$" + testbed.Conninfo(s.proxy, "dbname=postgres") +
		"$$ publication everything with (failover = true, copy_data = false)")
	s.standby.Set("sync_replication_slots", "on")
	s.Until("the slot on the standby", func() bool {
		s.primary.SQL(insertRow("before"))
		s.primary.SQL("select pg_log_standby_snapshot()")
		return s.standby.SQL("select synced and not temporary from pg_replication_slots") == "t"
	})
	s.waitForRow("before")
	return s
}

func (s *subscribed) waitForRow(value string) {
	s.Helper()
	s.subscriber.WaitFor("select count(*) > 0 from t where v = '" + value + "'")
}

// requireEveryChangeOnce promotes the standby. The subscriber keeps its conninfo.
func (s *subscribed) requireEveryChangeOnce() {
	s.Helper()
	s.standby.Promote()
	s.standby.SQL(insertRow("after"))
	s.standby.SQL(insertRow("end"))
	s.waitForRow("end")
	if got, want := s.subscriber.Digest(), s.standby.Digest(); got != want {
		s.Errorf("the subscriber has %s, and the new primary %s", got, want)
	}
}

func TestASubscriberAheadOfTheStandbyLosesNothingInAHandover(t *testing.T) {
	s := newSubscribed(t)
	if s == nil {
		return
	}
	requireCheck(s.Bed, s.proxy.Daemon, nil, "warning +logical .*no quorum")
	s.primary.Set("synchronized_standby_slots", `proxy, "standby"`)
	const moved = "error +logical .*standby, which has moved to the proxy"
	requireCheck(s.Bed, s.proxy.Daemon, nil, moved)
	withoutSQL := testbed.Settings{"upstream.conninfo": testbed.Conninfo(s.primary, "dbname=missing")}
	requireCheck(s.Bed, s.proxy.Daemon, withoutSQL, moved, "warning +logical .*no quorum")
	s.primary.Set("synchronized_standby_slots", "proxy")

	s.standby.Set("primary_conninfo", "")
	s.standby.WaitFor("select count(*) = 0 from pg_stat_wal_receiver")
	s.primary.SQL(insertRow("not on the standby"))
	s.waitForRow("not on the standby")
	s.primary.Kill()
	requireRows(s.Bed, s.standby, "not on the standby", 0)
	mustHandOver(s.Bed, s.standby, s.proxy)
	s.requireEveryChangeOnce()
}

func TestAQuorumKeepsASubscriberBehindTheStandby(t *testing.T) {
	s := newSubscribed(t, testbed.Set("synchronous_standby_names", "standby"))
	if s == nil {
		return
	}
	requireCheck(s.Bed, s.proxy.Daemon, nil, "ok +logical .*wait for the proxy's quorum")

	s.standby.Set("primary_conninfo", "")
	s.standby.WaitFor("select count(*) = 0 from pg_stat_wal_receiver")
	s.primary.SQL(insertRow("not on the standby"))
	committed := s.primary.Flushed()
	s.primary.WaitFor("select write_lsn >= '" + committed.String() + "' from " + testbed.Streams +
		" where application_name = 'proxy'")
	s.primary.WaitFor("select count(*) = 1 from pg_stat_activity where wait_event = 'WaitForStandbyConfirmation'")
	s.primary.Kill()
	delete(s.proxy.Settings, "synchronous_standby_names") // its one member is about to be the primary
	s.proxy.Reload()
	s.requireEveryChangeOnce()
	requireRows(s.Bed, s.subscriber, "not on the standby", 0)
}
