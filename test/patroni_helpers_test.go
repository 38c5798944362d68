package test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"gopkg.in/yaml.v3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// A section is part of Patroni's configuration.
type section = map[string]any

// patroniFile is a member's own file. It knows nothing of walproxy.
const patroniFile = `
scope: main
name: {name}
restapi:
  listen: "{api}"
  connect_address: "{api}"
  authentication: {username: {user}, password: {password}}
etcd3: {host: "{etcd}"}
watchdog: {mode: "off"}
bootstrap:
  initdb: [no-sync, {wal-segsize: "1"}]
postgresql:
  listen: "{listen}"
  connect_address: "{listen}"
  data_dir: {dir}/{name}
  bin_dir: {bin}
  pgpass: {dir}/{name}.pgpass
  use_unix_socket: true
  basebackup: [no-sync, {checkpoint: fast}]
  pg_hba:
    - local all all trust
    - local replication all trust
    - host all all 127.0.0.1/32 scram-sha-256
    - host replication all 127.0.0.1/32 scram-sha-256
  authentication:
    superuser: {username: postgres, password: {password}}
    replication: {username: {user}, password: {password}}
`

// A patroniCluster is etcd and the members of the scope "main", and perhaps proxies.
type patroniCluster struct {
	*testbed.Bed
	etcd       testbed.Port
	etcdServer *testbed.Process
	// dynamic is the dynamic configuration that the first member starts with. Change it before newMember.
	dynamic section
	members []*patroniMember
	proxies []*testbed.Proxy
}

func newPatroniCluster(bed *testbed.Bed) *patroniCluster {
	bed.Helper()
	etcd := bed.ReservePort()
	return &patroniCluster{Bed: bed, etcd: etcd, etcdServer: startEtcd(bed, "http://"+etcd.Addr()), dynamic: section{
		"loop_wait": 1,
		"ttl":       120, // so that no key expires on a busy machine
		"postgresql": section{"use_pg_rewind": true, "parameters": section{
			"shared_buffers":             "16MB",
			"dynamic_shared_memory_type": "mmap",
			"unix_socket_directories":    bed.Dir,
		}},
	}}
}

func startEtcd(bed *testbed.Bed, clientURL string, flags ...string) *testbed.Process {
	bed.Helper()
	peerURL := "http://" + bed.ReservePort().Addr()
	etcd := bed.Spawn("etcd", append([]string{
		filepath.Join(bed.Tool("etcd"), "etcd"), "--data-dir", bed.Path("etcd"),
		"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
		"--initial-cluster", "default=" + peerURL,
	}, flags...))
	etcd.WaitForLog("ready to serve client requests")
	return etcd
}

func (c *patroniCluster) etcdctl(args ...string) string {
	c.Helper()
	args = append([]string{"--endpoints", "http://" + c.etcd.Addr()}, args...)
	return c.Run(filepath.Join(c.Tool("etcd"), "etcdctl"), args...)
}

// A patroniMember is a Patroni and its PostgreSQL.
type patroniMember struct {
	*testbed.Process
	testbed.Port
	bed *testbed.Bed
	api testbed.Port
	// local is a superuser's conninfo.
	local string
}

// newMember does not start it. Own are more top-level keys of its file, such as tags.
func (c *patroniCluster) newMember(name string, own section) *patroniMember {
	c.Helper()
	m := &patroniMember{Port: c.ReservePort(), api: c.ReservePort(), bed: c.Bed}
	m.local = fmt.Sprintf("host=%s port=%d user=postgres", c.Dir, m.Port)
	var file section
	c.Must(yaml.Unmarshal([]byte(strings.NewReplacer(
		"{name}", name,
		"{api}", m.api.Addr(),
		"{etcd}", c.etcd.Addr(),
		"{dir}", c.Dir,
		"{listen}", m.Addr(),
		"{bin}", c.Tool("postgresql"),
		"{user}", testbed.User,
		"{password}", testbed.Password,
	).Replace(patroniFile)), &file))
	file["bootstrap"].(section)["dcs"] = c.dynamic
	maps.Copy(file, own)
	text, err := yaml.Marshal(file)
	c.Must(err)
	program := cmp.Or(os.Getenv("TESTBED_PATRONI"), filepath.Join(c.Tool("patroni"), "patroni"))
	// The members share a host, so the one hook finds its own server by PGPORT.
	argv := []string{"/usr/bin/env", fmt.Sprint("PGPORT=", m.Port), program, c.WriteFile(name+".yml", string(text))}
	m.Process = c.Spawn(name, argv, testbed.Stopped())
	c.Cleanup(m.crash)
	c.members = append(c.members, m)
	return m
}

// startMembers returns once the first leads and has the table t, and the others have that table too.
func (c *patroniCluster) startMembers(leader *patroniMember, others ...*patroniMember) {
	c.Helper()
	leader.Launch()
	leader.WaitForLog("initialized a new cluster")
	c.Run("psql", "-X", "-c", "create table t (v text)",
		"-c", fmt.Sprintf("alter role %s password '%s'", testbed.User, cheapVerifier(c.Bed)), leader.local)
	for _, member := range others {
		member.Launch()
	}
	for _, member := range others {
		member.waitUntilStandby()
	}
}

// newProxies prepares p1, p2 and p3, which know of the cluster only the APIs of some members.
func (c *patroniCluster) newProxies(known ...*patroniMember) {
	c.Helper()
	var urls []string
	for _, member := range known {
		urls = append(urls, "http://"+member.api.Addr())
	}
	login := fmt.Sprintf("user=%s passfile=%s",
		testbed.User, c.WriteFile("pgpass", fmt.Sprintf("*:*:*:%s:%s\n", testbed.User, testbed.Password)))
	settings := testbed.SetAll(testbed.Settings{
		"upstream.conninfo": login,
		"patroni.urls":      urls,
		"patroni.user":      testbed.User,
		"patroni.password":  testbed.Password,
	})
	var group []testbed.Endpoint
	for _, name := range []string{"p1", "p2", "p3"} {
		proxy := c.Proxy(name, known[0], settings, quickAdmin(c.Bed), testbed.Stopped())
		c.proxies = append(c.proxies, proxy)
		group = append(group, proxy)
	}
	for _, proxy := range c.proxies { // with a password too, which the hook must leave out
		proxy.Settings["group.conninfo"] = testbed.MultiHostConninfo(group, login)
	}
}

// startProxies returns once all of them vote.
func (c *patroniCluster) startProxies() {
	c.Helper()
	for _, proxy := range c.proxies {
		proxy.Launch()
	}
	for _, proxy := range c.proxies {
		proxy.WaitReady()
		proxy.WaitFor("a vote", isVoting)
	}
}

// attach returns what the command printed.
func (c *patroniCluster) attach(flags ...string) string {
	c.Helper()
	standby := fmt.Sprintf("host=%s user=postgres", c.Dir)
	printed, err := c.proxies[0].CLI(append([]string{"patroni", "attach", "--standby", standby}, flags...)...)
	c.Must(err)
	return printed
}

// switchOver repeats the request, which Patroni refuses until the heir has said that it is healthy.
func (c *patroniCluster) switchOver(leader, heir *patroniMember) {
	c.Helper()
	c.Eventually("a switchover to "+heir.Name, func() error {
		_, err := heir.call(http.MethodPost, "/switchover", section{"leader": leader.Name, "candidate": heir.Name})
		if heir.isPrimary() {
			return nil
		}
		return err
	})
	c.Until(heir.Name+" to be promoted", heir.isPrimary)
}

// expire does what the end of a dead leader's lease would, without the wait.
func (c *patroniCluster) expire(leader *patroniMember) {
	c.Helper()
	c.etcdctl("del", "/service/main/members/"+leader.Name)
	c.etcdctl("del", "/service/main/leader")
}

// awaitPrimary returns whichever of some members is promoted.
func (c *patroniCluster) awaitPrimary(candidates ...*patroniMember) (primary *patroniMember) {
	c.Helper()
	c.Until("a new leader", func() bool {
		for _, primary = range candidates {
			if primary.isPrimary() {
				return true
			}
		}
		return false
	})
	return primary
}

// call asks the member's REST API, and returns its answer.
func (m *patroniMember) call(method, path string, body section) (string, error) {
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body) // the tests' own maps
	}
	request, err := http.NewRequest(method, "http://"+m.api.Addr()+path, bytes.NewReader(text))
	if err != nil {
		return "", err
	}
	request.SetBasicAuth(testbed.User, testbed.Password)
	response, err := (&http.Client{Timeout: testbed.Patience}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return string(answer), err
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

func (m *patroniMember) sql(query string) string {
	m.bed.Helper()
	return m.bed.Run("psql", "-XAtc", query, m.local)
}

func (m *patroniMember) answers(query string) bool {
	answer, err := m.bed.TryRun("psql", "-XAtc", query, m.local)
	return err == nil && answer == "t"
}

func (m *patroniMember) isPrimary() bool { return m.answers("select not pg_is_in_recovery()") }

func (m *patroniMember) waitFor(query string) {
	m.bed.Helper()
	m.bed.Until(fmt.Sprintf("%q on %s", query, m.Name), func() bool { return m.answers(query) })
}

// waitUntilStandby waits for both PostgreSQL and Patroni.
func (m *patroniMember) waitUntilStandby() {
	m.bed.Helper()
	m.waitFor("select status = 'streaming' from pg_stat_wal_receiver where to_regclass('t') is not null")
	m.bed.Eventually(m.Name+" to be a replica", func() error {
		_, err := m.call(http.MethodGet, "/replica", nil)
		return err
	})
}
