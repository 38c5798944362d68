package member

import (
	"strings"
	"testing"
	"time"
)

// keys returns a cluster whose leader is db1, with the proxies p1 and far, and with more keys and values.
func keys(more ...string) cluster {
	c := cluster{members: map[string]entry{}}
	all := append([]string{
		"initialize", "7",
		"leader", "db1",
		"members/db1", `{"version": "3.0.2", "timeline": 2, "xlog_location": 900, "tags": {"replicatefrom": "p1"}}`,
		"members/p1", `{"conn_url": "postgres://p1", "tags": {"walproxy": true}}`,
		"members/far", `{"tags": {"walproxy": true}}`,
	}, more...)
	for i := 0; i < len(all); i += 2 {
		c.take(all[i], []byte(all[i+1]))
	}
	return c
}

func requireError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestAProxyTakesOnlyItsOwnPlace(t *testing.T) {
	own := entry{ConnURL: "postgres://p1"}
	requireError(t, keys().checkPlace("p1", own, 7), "")
	requireError(t, keys().checkPlace("p2", own, 7), "")
	requireError(t, keys().checkPlace("p1", own, 8), "names the cluster")
	requireError(t, keys("initialize", "").checkPlace("p1", own, 7), "no Patroni cluster")
	requireError(t, keys().checkPlace("db1", own, 7), "another member")
	requireError(t, keys().checkPlace("far", own, 7), "another member")
	requireError(t, keys("members/p2", "not JSON").checkPlace("p2", own, 7), "another member")
}

func TestAProxyCallsNoMemberThatItCannotServe(t *testing.T) {
	c := keys("members/db2", `{"xlog_location": 100, "tags": {"replicatefrom": "p1"}}`,
		"members/new", `{"tags": {"replicatefrom": "p1"}}`)
	requireError(t, c.checkFollowers("p1", 100), "")
	requireError(t, c.checkFollowers("p1", 101), `"db2" needs older WAL`)
	requireError(t, c.checkFollowers("far", 101), "")
}

func TestAStreamThatBringsNothingIsNoticed(t *testing.T) {
	c := keys()
	if c.isLeftBehind(entry{Timeline: 2, Position: 900}, 900) ||
		c.isLeftBehind(entry{Timeline: 2, Position: 800}, 700) {
		t.Error("an idle stream, or one that is catching up, is sound")
	}
	if !c.isLeftBehind(entry{Timeline: 2, Position: 800}, 800) ||
		!c.isLeftBehind(entry{Timeline: 1, Position: 950}, 950) {
		t.Error("a stream that stands still behind the leader is not")
	}
}

func TestASlotLastsWhileItsMemberNeedsIt(t *testing.T) {
	isOurs := func(proxy string) bool { return proxy == "p1" }
	for value, want := range map[string]whereabouts{
		`{"tags": {"replicatefrom": "p1"}, "xlog_location": 900}`:   needsSlot,
		`{"tags": {"replicatefrom": "dead"}, "xlog_location": 100}`: needsSlot,
		`{"tags": {"replicatefrom": "dead"}, "xlog_location": 101}`: hasLeft,
		`{"tags": {"replicatefrom": "far"}}`:                        hasLeft,
		`{"tags": {"replicatefrom": "db1"}}`:                        hasLeft,
		`{}`:                                                        hasLeft,
	} {
		if got := keys("members/DB-2", value).locate(idleSlot{"db_2", 100}, 900, isOurs); got != want {
			t.Errorf("%s: got %d, want %d", value, got, want)
		}
	}
	if got := keys().locate(idleSlot{"db1", 100}, 900, isOurs); got != hasLeft {
		t.Errorf("the leader: got %d", got)
	}
	if got := keys().locate(idleSlot{"db3", 100}, 900, isOurs); got != isAbsent {
		t.Errorf("a member with no key: got %d", got)
	}
}

func TestAnAbsentMemberKeepsItsSlotAsOnTheLeader(t *testing.T) {
	if got := keys().slotsTTL(); got != 0 {
		t.Errorf("Patroni 3: got %s", got)
	}
	for dynamic, want := range map[string]time.Duration{
		`{}`:                           30 * time.Minute,
		`{"member_slots_ttl": 0}`:      0,
		`{"member_slots_ttl": 90}`:     90 * time.Second,
		`{"member_slots_ttl": "5min"}`: 5 * time.Minute,
		`{"member_slots_ttl": "2 h"}`:  2 * time.Hour,
		`{"member_slots_ttl": "2d"}`:   48 * time.Hour,
	} {
		if got := keys("members/db1", `{"version": "4.1.4"}`, "config", dynamic).slotsTTL(); got != want {
			t.Errorf("%s: got %s, want %s", dynamic, got, want)
		}
	}
}
