package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// patroniConfig is the recipe in docs/group.md, with what a quick cluster on one host needs besides.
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
  pg_hba:
    - local all all trust
    - host all all 127.0.0.1/32 scram-sha-256
    - host replication all 127.0.0.1/32 scram-sha-256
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
	m.link = bed.Link(m, 0)
	m.local = fmt.Sprintf("host=%s port=%d user=postgres", bed.Dir, m.Port)
	m.Process = bed.Spawn(name, []string{filepath.Join(bed.Tool("patroni"), "patroni"), bed.Path(name + ".yml")},
		testbed.Stopped())
	bed.WriteFile(name+".yml", strings.NewReplacer(
		"{name}", name,
		"{api}", bed.ReservePort().Addr(),
		"{etcd}", etcd.Addr(),
		"{dir}", bed.Dir,
		"{listen}", m.Addr(),
		"{link}", m.link.Addr(),
		"{bin}", bed.Tool("postgresql"),
		"{user}", testbed.User,
		"{password}", testbed.Password,
		"{walproxy}", bed.Walproxy(),
		"{local}", m.local,
		"{proxy}", fmt.Sprintf("host=127.0.0.1 port=%d user=%s passfile=%s",
			proxy, testbed.User, bed.Path("proxies.pgpass")),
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
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", postmaster))
	if !strings.Contains(string(command), m.bed.Path(m.Name)) {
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

func startEtcd(bed *testbed.Bed) testbed.Port {
	bed.Helper()
	etcd := bed.ReservePort()
	clientURL := "http://" + etcd.Addr()
	peerURL := "http://" + bed.ReservePort().Addr()
	bed.Spawn("etcd", []string{
		filepath.Join(bed.Tool("etcd"), "etcd"), "--data-dir", bed.Path("etcd"),
		"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
		"--initial-cluster", "default=" + peerURL,
	}).WaitForLog("ready to serve client requests")
	return etcd
}
