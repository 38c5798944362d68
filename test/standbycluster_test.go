package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// newStandbyLeader is a Patroni member whose remote primary is a proxy, as in docs/deploying.md.
func newStandbyLeader(bed *testbed.Bed, name string, proxy testbed.Port) *patroniMember {
	bed.Helper()
	c := newPatroniCluster(bed)
	c.dynamic["standby_cluster"] = section{
		"host": "127.0.0.1", "port": int(proxy), "primary_slot_name": "standby_cluster",
	}
	return c.newMember(name, nil)
}

func TestPatroniStandbyClusterKnowsOnlyTheProxy(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, keepWAL, testbed.Set("wal_log_hints", "on"))
	primary.SQL(fmt.Sprintf("alter role postgres password '%s'", testbed.Password))
	passthrough := testbed.Settings{"passthrough": true}
	proxy := bed.Proxy("proxy", primary, testbed.Set("users",
		append(testbed.Users(passthrough), testbed.Users(passthrough, testbed.Settings{"name": "postgres"})...)))
	bed.Connect(proxy).Row("CREATE_REPLICATION_SLOT standby_cluster PHYSICAL RESERVE_WAL")
	leader := newStandbyLeader(bed, "remote", proxy.Port)

	leader.Launch()
	leader.WaitForLog("the standby leader with the lock")
	primary.SQL(testbed.Insert)
	leader.waitFor("select count(*) = 1 from t")
	proxy.WaitFor("the cluster's slot to be in use", func(s testbed.Status) bool {
		return s.Slot("standby_cluster").Active
	})

	// Patroni undoes a stray promotion, which takes SQL and pg_rewind on the remote primary.
	bed.Run("psql", "-Xc", "select pg_promote(wait => false)", leader.local)
	leader.WaitForLog("pg_rewind exit code=0")
	primary.SQL(testbed.Insert)
	leader.waitFor("select pg_is_in_recovery() and count(*) = 2 from t")
	senders := primary.SQL("select application_name from " + testbed.Streams)
	if senders != "proxy" || !strings.Contains(proxy.Log(), "passing a connection through") {
		t.Errorf("the cluster went around the proxy: the primary streams to %q", senders)
	}
}
