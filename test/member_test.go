package test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func waitForMemberError(proxy *testbed.Proxy, reason string) {
	proxy.WaitFor("a member_error with "+reason, func(s testbed.Status) bool {
		return strings.Contains(s.MemberError, reason)
	})
}

// Patroni's keys are written by hand here, and by Patroni in TestMembersBehindProxies.
func TestAMemberKeyInAGuardedEtcd(t *testing.T) {
	bed := parallelBed(t)
	authority := bed.Authority("ca")
	server, client := authority.Issue("server"), authority.Issue("nobody")
	etcdURL := "https://" + bed.ReservePort().Addr()
	startEtcd(bed, etcdURL, "--cert-file", server.CertFile, "--key-file", server.KeyFile,
		"--client-cert-auth", "--trusted-ca-file", authority.CertFile, "--bcrypt-cost", "4")
	etcdctl := func(args ...string) string {
		t.Helper()
		return bed.Run(filepath.Join(bed.Tool("etcd"), "etcdctl"), append(args, "--endpoints", etcdURL,
			"--cacert", authority.CertFile, "--cert", client.CertFile, "--key", client.KeyFile)...)
	}
	const key, rootPassword, wrongPassword = "/pg/main/members/p1", "root-secret", "wrong-secret"
	etcdctl("user", "add", "root:"+rootPassword)
	etcdctl("auth", "enable")
	asRoot := func(args ...string) string { return etcdctl(append(args, "--user", "root:"+rootPassword)...) }

	primary := quickPrimary(bed, "primary")
	upstream := bed.Link(primary, 0)
	apiURL := "https://" + bed.ReservePort().Addr()
	proxy := bed.Proxy("p1", upstream, server.ForWalproxy(), testbed.SetAll(testbed.Settings{
		"patroni.etcd3.urls":      []string{etcdURL},
		"patroni.etcd3.namespace": "pg",
		"patroni.etcd3.scope":     "main",
		"patroni.etcd3.api_url":   apiURL,
		"patroni.etcd3.ttl":       "3s",
		"patroni.etcd3.user":      "root",
		"patroni.etcd3.password":  wrongPassword,
		"patroni.etcd3.ca_file":   authority.CertFile,
		"patroni.etcd3.cert_file": client.CertFile,
		"patroni.etcd3.key_file":  client.KeyFile,
	}))
	waitForMemberError(proxy, "authentication failed")
	proxy.Settings["patroni.etcd3.password"] = rootPassword
	proxy.Reload()
	waitForMemberError(proxy, "no Patroni cluster")
	asRoot("put", key, `{"role": "replica"}`)
	asRoot("put", "/pg/main/initialize", primary.SQL("select system_identifier from pg_control_system()"))
	waitForMemberError(proxy, "another member has the name")
	asRoot("del", key)
	hasKey := func() bool { return strings.Contains(asRoot("get", key), `"walproxy":true`) }
	bed.Until("the key", hasKey)

	upstream.Cut()
	bed.Until("the key to lapse", func() bool { return !hasKey() })
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(readFile(bed, "", authority.CertFile))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableKeepAlives: true}
	caller := http.Client{Transport: transport}
	answer, err := caller.Post(apiURL+"/failsafe", "application/json", strings.NewReader("{}"))
	bed.Must(err)
	defer answer.Body.Close()
	if text, _ := io.ReadAll(answer.Body); string(text) != "Accepted" {
		t.Errorf("a proxy that is not streaming answers %q", text)
	}

	upstream.Restore()
	bed.Until("the key to come back", hasKey)
	shown, err := proxy.Get("/status")
	bed.Must(err)
	proxy.Stop()
	if hasKey() {
		t.Error("the key has outlasted a clean stop")
	}
	if all := shown + proxy.Log(); strings.Contains(all, rootPassword) || strings.Contains(all, wrongPassword) {
		t.Error("a password has leaked")
	}
}

// joinAsMembers makes the proxies members of the cluster.
func (c *patroniCluster) joinAsMembers() {
	for _, proxy := range c.proxies {
		proxy.Settings["patroni.etcd3.urls"] = []string{"http://" + c.etcd.Addr()}
		proxy.Settings["patroni.etcd3.scope"] = "main"
		proxy.Settings["patroni.etcd3.api_url"] = "http://" + c.ReservePort().Addr()
		proxy.Settings["patroni.etcd3.ttl"] = "3s"
	}
}

func (m *patroniMember) waitUntilFollowing(source testbed.Port) {
	m.bed.Helper()
	m.waitFor(fmt.Sprintf("select status = 'streaming' and sender_port = %d from pg_stat_wal_receiver", source))
}

// waitForCycles waits until Patroni has forgotten what etcd held before. It remembers its last look.
func (m *patroniMember) waitForCycles() {
	m.bed.Helper()
	const cycle = "no action. I am"
	goal := strings.Count(m.Log(), cycle) + 2
	m.bed.Until("two cycles of "+m.Name, func() bool { return strings.Count(m.Log(), cycle) >= goal })
}

// requireNoDeadSlot requires every slot on the leader to move on, and those of the proxies to be there.
func requireNoDeadSlot(leader *patroniMember) {
	leader.bed.Helper()
	before := leader.sql("select pg_current_wal_lsn()")
	leader.sql("insert into t values ('moves the slots')")
	leader.waitFor(fmt.Sprintf(`select bool_and(restart_lsn > '%s') and count(*) filter (where slot_name ~ '^p') = 3
		from pg_replication_slots`, before))
}

// waitUntilListed waits for what `patronictl list` shows of a replica that has caught up.
func (m *patroniMember) waitUntilListed(name string, timeline int) {
	m.bed.Helper()
	m.bed.Eventually(name+" in the member list", func() error {
		text, _ := m.call(http.MethodGet, "/cluster", nil) // a failure does not parse
		var cluster struct{ Members []section }
		_ = json.Unmarshal([]byte(text), &cluster)
		for _, member := range cluster.Members {
			got := fmt.Sprintln(member["name"], member["role"], member["timeline"], member["lag"])
			if got == fmt.Sprintln(name, "replica", timeline, 0) {
				return nil
			}
		}
		return fmt.Errorf("the list is %s", text)
	})
}

func TestMembersBehindProxies(t *testing.T) {
	c := newPatroniCluster(parallelBed(t))
	c.dynamic["synchronous_mode"] = true
	c.dynamic["failsafe_mode"] = true
	c.dynamic["retry_timeout"] = 3
	c.dynamic["member_slots_ttl"] = 0
	c.dynamic["slots"] = section{"p1": nil, "p2": nil, "p3": nil}
	db1 := c.newMember("db1", nil)
	db2 := c.newMember("db2", nil)
	db3 := c.newMember("db-3", section{"tags": section{"replicatefrom": "p2", "nofailover": true}})
	c.startMembers(db1, db2, db3)
	c.newProxies(db1, db2)
	c.joinAsMembers()
	c.startProxies()
	p1, p2, p3 := c.proxies[0], c.proxies[1], c.proxies[2]

	db3.waitUntilFollowing(p2.Port)
	waitForSlots("[db_3]", p1, p2, p3)
	db1.waitFor(`select string_agg(application_name || ' ' || sync_state, ', ' order by application_name)
		= 'db2 sync, p1 async, p2 async, p3 async' from ` + testbed.Streams)
	requireNoDeadSlot(db1)
	db1.waitUntilListed("p2", 1)

	t.Log("the proxy dies, and comes back")
	p2.Kill()
	db3.waitUntilFollowing(db1.Port)
	waitForSlots("[]", p1, p3)
	p2.Start()
	db3.waitUntilFollowing(p2.Port)
	requireNoDeadSlot(db1)

	t.Log("the leader dies, and the race asks proxies that have no key")
	_, err := db1.call(http.MethodPatch, "/config", section{"synchronous_mode": false})
	c.Must(err)
	db1.waitFor("select current_setting('synchronous_standby_names') = ''")
	db1.crash()
	c.Until("the proxies' keys to lapse", func() bool {
		return c.etcdctl("get", "--prefix", "/service/main/members/p") == ""
	})
	db2.waitForCycles()
	c.expire(db1)
	c.awaitPrimary(db2)
	requireMatch(c.Bed, db2.Log(), `Got response from p1 .*"nofailover":true`)
	db2.waitUntilListed("p2", 2)
	db3.waitUntilFollowing(p2.Port)
	db2.sql("insert into t values ('on the new leader')")
	db3.waitFor("select count(*) = 1 from t where v = 'on the new leader'")

	t.Log("etcd hangs, and the leader stays")
	c.Until("p2 on the failsafe list", func() bool {
		return strings.Contains(c.etcdctl("get", "/service/main/failsafe"), `"p2"`)
	})
	db2.waitForCycles()
	c.etcdServer.Signal(syscall.SIGSTOP)
	db2.WaitForLog("continue to run as a leader because failsafe mode is enabled")
	c.etcdServer.Signal(syscall.SIGCONT)
	requireMatch(c.Bed, db2.Log(), "Got response from p2 .*: Accepted")

	t.Log("the member leaves")
	file := db3.Name + ".yml"
	c.WriteFile(file, strings.Replace(string(readFile(c.Bed, c.Dir, file)), "replicatefrom: p2", "nosync: false", 1))
	db3.Signal(syscall.SIGHUP)
	db3.waitUntilFollowing(db2.Port)
	waitForSlots("[]", p1, p2, p3)
}
