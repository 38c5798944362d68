package test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestPatroniFailoverLosesNoCommit(t *testing.T) {
	bed := parallelBed(t)
	etcd := startEtcd(bed)
	listen := bed.ReservePort()
	bed.WriteFile("proxies.pgpass", "*:*:walproxy:"+testbed.User+":"+testbed.Password+"\n")
	leader := newPatroniMember(bed, "db1", etcd, listen)
	a := newPatroniMember(bed, "db2", etcd, listen)
	b := newPatroniMember(bed, "db3", etcd, listen)
	proxy := bed.Proxy("walproxy", leader, handoverAdmin, followsAnyOf(leader, a, b),
		testbed.Set("listen", listen.Addr()), testbed.Stopped())

	const proxyIsSynchronous = `select count(*) = 1 from pg_stat_replication
		where application_name = 'walproxy' and sync_state = 'sync'`
	leader.Launch()
	leader.WaitForLog("initialized a new cluster")
	a.Launch()
	b.Launch()
	proxy.Start()
	leader.waitFor(proxyIsSynchronous)
	bed.Run("psql", "-Xc", "create table t (v text)", leader.local)
	for _, member := range []*patroniMember{a, b} {
		member.waitFor("select count(*) = 0 from t")
		member.WaitForLog("a secondary, and following a leader")
	}

	load := collectReceipts(bed, leader.local)
	load.waitForMore(50)
	leader.link.Cut()
	reachedMembers := load.total()
	load.waitForMore(300)
	leader.crash()
	for _, member := range []*patroniMember{a, b} {
		if !member.answers(fmt.Sprintf("select count(*) < %d from t", reachedMembers+100)) {
			t.Fatalf("%s was meant to lag", member.Name)
		}
	}
	// What the key's expiry would do, without the wait.
	bed.Run(filepath.Join(bed.Tool("etcd"), "etcdctl"), "--endpoints", "http://"+etcd.Addr(),
		"del", "/service/main/leader")

	bed.Until("a new leader", func() bool {
		a, b = b, a
		return a.answers("select not pg_is_in_recovery()")
	})
	if missing := load.missingFrom(a.local); missing != "0" {
		t.Errorf("%s of the %d commits that returned are missing", missing, load.total())
	}
	const handover = `(?s)pointed the standby.*restored the standby's settings.*pre_promote script .* exited with 0`
	if !regexp.MustCompile(handover).MatchString(a.Log()) {
		t.Error("the new leader's log does not show the handover")
	}

	leader.Launch()
	a.waitFor(proxyIsSynchronous)
	bed.Run("psql", "-Xc", "insert into t values ('after the failover')", a.local)
	for _, member := range []*patroniMember{b, leader} {
		member.waitFor("select count(*) = 1 from t where v = 'after the failover'")
	}
	if s := proxy.Status(); s.Timeline != 2 || s.LostCommits != 0 {
		t.Errorf("want timeline 2 and nothing lost: %+v", s)
	}
}
