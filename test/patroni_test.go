package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// patroniConfig is the recipe in docs/failover.md, with what a quick cluster on one host needs besides.
const patroniConfig = `
scope: main
name: {name}
restapi: {listen: "{api}", connect_address: "{api}"}
etcd3: {host: "{etcd}"}
watchdog: {mode: "off"}
bootstrap:
  initdb: [no-sync, {wal-segsize: "1"}]
  dcs:
    loop_wait: 1
    ttl: 120
    synchronous_mode: false
    maximum_lag_on_failover: 1099511627776
    slots: {walproxy: {type: physical}}
    postgresql:
      use_pg_rewind: true
      parameters:
        synchronous_standby_names: walproxy
        wal_keep_size: 1GB
        shared_buffers: 16MB
        dynamic_shared_memory_type: mmap
        unix_socket_directories: {dir}
postgresql:
  listen: "{listen}"
  connect_address: "{link}"
  data_dir: {dir}/{name}
  bin_dir: {bin}
  pgpass: {dir}/{name}.pgpass
  use_unix_socket: true
  basebackup: [no-sync, {checkpoint: fast}]
  pg_hba: [local all all trust, host all all 127.0.0.1/32 scram-sha-256, host replication all 127.0.0.1/32 scram-sha-256]
  authentication:
    superuser: {username: postgres, password: {password}}
    replication: {username: {user}, password: {password}}
  pre_promote: >-
    {walproxy} handover --timeout 60s
    --proxy "{proxy}"
    --standby "{local}"
`

// A patroniMember is a Patroni and its PostgreSQL, which the other members reach through a link.
type patroniMember struct {
	*testbed.Process
	testbed.Port
	bed   *testbed.Bed
	link  *testbed.Link
	local string
}

func newPatroniMember(bed *testbed.Bed, name string, etcd, proxy testbed.Port) *patroniMember {
	bed.Helper()
	m := &patroniMember{Port: bed.ReservePort(), bed: bed}
	m.link, m.local = bed.Link(m, 0), fmt.Sprintf("host=%s port=%d user=postgres", bed.Dir, m.Port)
	m.Process = bed.Spawn(name, []string{filepath.Join(bed.Tool("patroni"), "patroni"), bed.Path(name + ".yml")}, testbed.Stopped())
	bed.WriteFile(name+".yml", strings.NewReplacer(
		"{name}", name, "{api}", bed.ReservePort().Addr(), "{etcd}", etcd.Addr(), "{dir}", bed.Dir, "{listen}", m.Addr(), "{link}", m.link.Addr(),
		"{bin}", bed.Tool("postgresql"), "{user}", testbed.User, "{password}", testbed.Password, "{walproxy}", bed.Walproxy(), "{local}", m.local,
		"{proxy}", fmt.Sprintf("host=127.0.0.1 port=%d user=%s passfile=%s", proxy, testbed.User, bed.Path("proxies.pgpass")),
	).Replace(patroniConfig))
	bed.Cleanup(m.crash)
	return m
}

// crash ends the postmaster too, which is no child of Patroni's.
func (m *patroniMember) crash() {
	m.Kill()
	var postmaster int
	pidFile, _ := os.ReadFile(m.bed.Path(m.Name, "postmaster.pid")) // missing unless it has run
	_, _ = fmt.Sscan(string(pidFile), &postmaster)
	if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", postmaster)); !strings.Contains(string(command), m.bed.Path(m.Name)) {
		return // the id may have passed to another process
	}
	_ = syscall.Kill(postmaster, syscall.SIGSTOP) // any of them may have just ended
	for _, pid := range testbed.ProcessTree(postmaster) {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

func (m *patroniMember) answers(query string) bool {
	answer, err := m.bed.TryRun("psql", "-XAtc", query, m.local)
	return err == nil && answer == "t"
}

func (m *patroniMember) waitFor(query string) {
	m.bed.Helper()
	m.bed.Until(fmt.Sprintf("%q on %s", query, m.Name), func() bool { return m.answers(query) })
}

func TestPatroniFailoverLosesNoCommit(t *testing.T) {
	bed := parallelBed(t)
	etcd, listen := startEtcd(bed), bed.ReservePort()
	bed.WriteFile("proxies.pgpass", "*:*:walproxy:"+testbed.User+":"+testbed.Password+"\n")
	leader, a, b := newPatroniMember(bed, "db1", etcd, listen), newPatroniMember(bed, "db2", etcd, listen), newPatroniMember(bed, "db3", etcd, listen)
	proxy := bed.Proxy("walproxy", leader, handoverAdmin, followsAnyOf(leader, a, b), testbed.Set("listen", listen.Addr()), testbed.Stopped())

	const proxyIsSynchronous = "select count(*) = 1 from pg_stat_replication where application_name = 'walproxy' and sync_state = 'sync'"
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
	bed.Run(filepath.Join(bed.Tool("etcd"), "etcdctl"), "--endpoints", "http://"+etcd.Addr(), "del", "/service/main/leader")

	bed.Until("a new leader", func() bool {
		a, b = b, a
		return a.answers("select not pg_is_in_recovery()")
	})
	if missing := load.missingFrom(a.local); missing != "0" {
		t.Errorf("%s of the %d commits that returned are missing", missing, load.total())
	}
	if !regexp.MustCompile(`(?s)pointed the standby.*restored the standby's settings.*pre_promote script .* exited with 0`).MatchString(a.Log()) {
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
