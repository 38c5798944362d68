package test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const (
	threeProxiesVote  = "select count(*) = 3 from pg_stat_replication where sync_state = 'quorum'"
	onlyProxiesStream = "select array_agg(application_name order by application_name) = '{p1,p2,p3}' from " +
		testbed.Streams
)

// No file is edited here: the proxies know two members' APIs, and no member's file names a hook.
func TestPatroniFromAttachToDetach(t *testing.T) {
	c := newPatroniCluster(parallelBed(t))
	behind := func(proxy string) section { return section{"tags": section{"replicatefrom": proxy}} }
	db1 := c.newMember("db1", behind("p1"))
	db2 := c.newMember("db2", behind("p1"))
	db3 := c.newMember("db3", behind("p3"))
	c.startMembers(db1, db2)
	c.newProxies(db1, db2)
	p1, p3 := c.proxies[0], c.proxies[2]
	c.joinAsMembers()
	p1.Settings["patroni.etcd3.ttl"] = "2min" // so that its members stay stranded while it is dead
	c.startProxies()
	load := c.roam()
	load.waitForMore(20)
	original := c.dynamicConfig()

	requireMatch(c.Bed, c.attach("--dry-run"), `would set postgresql.parameters.synchronous_standby_names: "ANY 2`)
	c.requireConfig(original)
	c.attach()
	if !db1.answers(threeProxiesVote) {
		t.Fatal("attach has returned before commits wait for the proxies")
	}
	c.requireDriftToBeNoticed(db1)
	attached := c.dynamicConfig()
	requireMatch(c.Bed, c.attach(), "already attached")
	c.requireConfig(attached)

	db3.Launch()
	db3.waitUntilStandby()
	db1.waitFor(onlyProxiesStream)
	c.switchOver(db1, db3)
	load.waitForMore(20)
	db1.waitUntilStandby()
	db2.waitUntilStandby()
	db3.waitFor(onlyProxiesStream)
	db3.waitFor(threeProxiesVote)

	p1.Kill()
	leader := c.failOverToLaggards(load, db3, db1, db2)
	p1.Start()
	db3.Launch()
	db3.waitUntilStandby()
	leader.waitFor(onlyProxiesStream)
	leader.waitFor(threeProxiesVote)
	for _, proxy := range c.proxies {
		if s := proxy.Status(); s.LostCommits != 0 {
			t.Errorf("%s counts lost commits: %+v", proxy.Name, s.Losses)
		}
	}

	p3.Kill()
	load.waitForMore(100)
	leader.waitFor("select count(*) = 1 from pg_stat_replication where application_name = 'db3'")

	for _, proxy := range c.proxies {
		proxy.Kill()
	}
	leader.waitFor("select count(*) > 0 from pg_stat_activity where wait_event = 'SyncRep'")
	requireCLI(c.Bed, p1, "would remove postgresql.pre_promote", "patroni", "detach", "--dry-run")
	c.requireConfig(attached)
	requireCLI(c.Bed, p1, "detached", "patroni", "detach")
	c.requireConfig(original)
	requireCLI(c.Bed, p1, "not attached", "patroni", "detach")
	load.waitForMore(20)
	c.switchOver(leader, db3)
	load.waitForMore(20)

	if missing := load.missingFrom(db3); missing != 0 {
		t.Errorf("%d of the %d commits that returned are missing", missing, load.total())
	}
	if strings.Contains(attached+db1.Log()+db2.Log()+db3.Log(), testbed.Password) {
		t.Error("the password is in the DCS or in Patroni's log")
	}
}

// failOverToLaggards kills the leader while the others get no WAL, and returns its heir.
func (c *patroniCluster) failOverToLaggards(
	load *roamers, leader *patroniMember, others ...*patroniMember,
) *patroniMember {
	c.Helper()
	load.waitForMore(200)
	leader.crash()
	for _, member := range others {
		if !member.answers(fmt.Sprintf("select count(*) < %d from t", load.total()-100)) {
			c.Fatalf("%s was meant to lag", member.Name)
		}
	}
	c.expire(leader)
	heir := c.awaitPrimary(others...)
	heir.WaitForLog(`(?s)pointed the standby.*restored the standby's settings.*pre_promote script .* exited with 0`)
	load.waitForMore(20)
	return heir
}

// dynamicConfig has its keys in order, as Patroni's own text does not.
func (c *patroniCluster) dynamicConfig() string {
	c.Helper()
	text := c.etcdctl("get", "--print-value-only", "/service/main/config")
	var dynamic section
	c.Must(json.Unmarshal([]byte(text), &dynamic))
	return fmt.Sprint(dynamic)
}

func (c *patroniCluster) requireConfig(want string) {
	c.Helper()
	if got := c.dynamicConfig(); got != want {
		c.Fatalf("the dynamic configuration is\n%s\nwant\n%s", got, want)
	}
}
