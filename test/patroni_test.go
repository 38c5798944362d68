package test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const threeProxiesVote = "select count(*) = 3 from pg_stat_replication where sync_state = 'quorum'"

// No file is edited here: the proxies know two members' APIs, and no member's file names a hook.
func TestPatroniFromAttachToDetach(t *testing.T) {
	c := newPatroniCluster(parallelBed(t))
	db1, db2, db3 := c.newMember("db1", nil), c.newMember("db2", nil), c.newMember("db3", nil)
	c.startMembers(db1, db2)
	c.newProxies(db1, db2)
	c.startProxies()
	load := c.roam()
	load.waitForMore(20)
	original := c.dynamicConfig()

	requireMatch(c.Bed, c.attach("--dry-run"), `would set postgresql.parameters.synchronous_standby_names: "ANY 2`)
	c.requireConfig(original)
	t.Log(c.attach())
	if !db1.answers(threeProxiesVote) {
		t.Fatal("attach has returned before commits wait for the proxies")
	}
	c.requireDriftToBeNoticed(db1)
	attached := c.dynamicConfig()
	requireMatch(c.Bed, c.attach(), "already attached")
	c.requireConfig(attached)

	db3.Launch()
	db3.waitUntilStandby()
	c.switchOver(db1, db3)
	db3.waitFor(threeProxiesVote)
	load.waitForMore(20)
	db1.waitUntilStandby()
	db2.waitUntilStandby()

	leader := c.failOverToLaggards(load, db3, db1, db2)
	db3.Launch()
	leader.waitFor(threeProxiesVote)
	c.proxies[1].Kill()
	load.waitForMore(100)
	db3.waitUntilStandby()
	for _, proxy := range c.proxies {
		if proxy.Running() && proxy.Status().LostCommits != 0 {
			t.Errorf("%s counts lost commits: %+v", proxy.Name, proxy.Status().Losses)
		}
		proxy.Kill()
	}

	leader.waitFor("select count(*) > 0 from pg_stat_activity where wait_event = 'SyncRep'")
	requireCLI(c.Bed, c.proxies[0], "would remove postgresql.pre_promote", "patroni", "detach", "--dry-run")
	c.requireConfig(attached)
	t.Log(requireCLI(c.Bed, c.proxies[0], "detached", "patroni", "detach"))
	c.requireConfig(original)
	requireCLI(c.Bed, c.proxies[0], "not attached", "patroni", "detach")
	load.waitForMore(20)
	db3.waitUntilStandby()
	c.switchOver(leader, db3)
	load.waitForMore(20)

	if missing := load.missingFrom(db3); missing != 0 {
		t.Errorf("%d of the %d commits that returned are missing", missing, load.total())
	}
	if strings.Contains(attached+db1.Log()+db2.Log()+db3.Log(), testbed.Password) {
		t.Error("the password is in the DCS or in Patroni's log")
	}
}

// failOverToLaggards kills the leader while only the proxies have its latest commits, and returns its heir.
func (c *patroniCluster) failOverToLaggards(
	load *roamers, leader *patroniMember, others ...*patroniMember,
) *patroniMember {
	c.Helper()
	senders := leader.sql("select pid from pg_stat_replication where application_name ~ '^db'")
	for field := range strings.FieldsSeq(senders) {
		pid, err := strconv.Atoi(field)
		c.Must(err)
		c.Must(syscall.Kill(pid, syscall.SIGSTOP))
	}
	load.waitForMore(200)
	leader.crash()
	for _, member := range others {
		if !member.answers(fmt.Sprintf("select count(*) < %d from t", load.total()-100)) {
			c.Fatalf("%s was meant to lag", member.Name)
		}
	}
	c.expire(leader)
	heir := c.awaitPrimary(others...)
	const handover = `(?s)pointed the standby.*restored the standby's settings.*pre_promote script .* exited with 0`
	if !regexp.MustCompile(handover).MatchString(heir.Log()) {
		c.Errorf("the new leader's log does not show the handover")
	}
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
