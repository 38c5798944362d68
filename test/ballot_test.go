package test

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// The two handovers have only p2 in common, so all rests on its promise.
func TestLaterHandoverDeposesAnEarlierHeir(t *testing.T) {
	g := newGroup(parallelBed(t))
	deposed := g.addStandby("deposed")
	heir := g.addStandby("heir")
	fromP2 := g.Link(deposed, 0)
	g.startProxies(ownOptions{"p2": {followsAnyOf(g.primary, fromP2, heir)}})
	g.primary.SQL(insertRow("before both"))
	g.primary.Stop() // so that both fork at one position, and write the same history file

	g.p3.Kill()
	g.handOver(deposed)
	g.p1.Kill()
	g.p3.Start()
	g.handOver(heir)
	promise := g.p2.Status().Promise
	if earlier := shownBallot(g.Bed, deposed); earlier == 0 || earlier >= promise {
		t.Fatalf("the first ballot is %d, and the promise to the second handover %d", earlier, promise)
	}
	g.p2.Kill()
	g.p2.Start()
	if s := g.p2.Status(); s.Promise != promise {
		t.Fatalf("want the promise %d after a restart: %+v", promise, s)
	}

	deposed.Promote()
	g.p1.Start()
	commit := startWaitingCommit(g.Bed, deposed, "on the deposed heir")
	requireFollowing(g.Bed, deposed, g.p1)
	waitForProbes(g.Bed, fromP2)
	requireFenced(g.Bed, true, g.p2, g.p3)

	heir.Promote()
	heir.SQL(insertRow("on the heir"))
	requireFollowing(g.Bed, heir, g.proxies...)
	requireRows(g.Bed, heir, "before both", 1)
	requireSetAside(g.Bed, g.p1, "no quorum", "on the deposed heir")
	if s := g.p1.Status(); s.Timeline != 2 || s.Ballot != shownBallot(g.Bed, heir) {
		t.Errorf("want the heir's timeline 2, and its ballot: %+v", s)
	}
	requireSameSegments(g.Bed, heir, g.p1.WALDir())
	requireStillWaiting(g.Bed, deposed, commit)
}

// p3 misses the first handover and stays with the old primary, which lives on. The second handover needs it.
func TestSecondFailoverCountsAProxyThatMissedTheFirst(t *testing.T) {
	g := newGroup(parallelBed(t))
	second := g.addStandby("second")
	third := g.addStandby("third")
	toSecond := g.Link(second, 0)
	g.startProxies(ownOptions{"p3": {
		followsAnyOf(g.primary, toSecond, third), testbed.Set("upstream.on_lost_commits", "halt"),
	}})
	toSecond.Cut()
	g.feed.Cut()
	g.primary.SQL(insertRow("on the first"))

	_, err := tryHandover(g.Bed, second, []testbed.Endpoint{g.p1, g.p2, g.ReservePort()})
	g.Must(err)
	commit := startWaitingCommit(g.Bed, g.primary, "on one proxy")
	g.primary.WriteWAL(2) // which takes p3 further than the others will get
	g.p3.CatchUp(g.primary)
	second.Promote()
	second.SQL(insertRow("on the second"))
	second.Kill()
	g.p1.Kill()

	g.handOver(third)
	third.Promote()
	third.SQL(insertRow("on the third"))
	g.p1.Start()
	requireFollowing(g.Bed, third, g.proxies...)
	requireRows(g.Bed, third, "on the first", 1)
	requireRows(g.Bed, third, "on the second", 1)
	requireRows(g.Bed, third, "on one proxy", 0)
	requireSetAside(g.Bed, g.p3, "no quorum", "on one proxy")
	requireStillWaiting(g.Bed, g.primary, commit)
}

// Only p1 sees the first heir before it dies. The next one has gone past that fork, and takes the same number.
func TestProxyLeavesADeadHeirForItsRival(t *testing.T) {
	g := newGroup(parallelBed(t))
	dead := g.addStandby("dead")
	rival := g.addStandby("rival", testbed.Set("primary_conninfo", testbed.Conninfo(g.primary)))
	withoutDead := []testbed.Option{followsAnyOf(g.primary, rival)}
	g.startProxies(ownOptions{"p2": withoutDead, "p3": withoutDead})
	g.primary.SQL(insertRow("before both"))
	g.feed.Cut()

	requireMatch(g.Bed, g.handOver(dead), "WARNING: commits that wait for the proxies will hang")
	dead.Promote()
	startWaitingCommit(g.Bed, dead, "on the dead heir")
	dead.WriteWAL(3)
	requireFollowing(g.Bed, dead, g.p1)
	dead.Kill()
	g.primary.WriteWAL(1)
	replayEverything(rival, g.primary)
	g.primary.Kill()

	requireMatch(g.Bed, g.handOver(rival), "going on without "+g.p1.Addr())
	g.p1.Kill()
	rival.Promote()
	g.p1.Start()
	requireFollowing(g.Bed, rival, g.proxies...)
	requireRows(g.Bed, rival, "before both", 1)
	requireSetAside(g.Bed, g.p1, "no quorum", "on the dead heir")
	if s := g.p1.Status(); s.Timeline != 2 {
		t.Errorf("the rival was meant to take the same number: %+v", s)
	}
	g.p1.Restart()
	requireSameData(g.Bed, rival, g.Standby("client", g.p1))
	requireSameSegments(g.Bed, rival, g.p1.WALDir())
}

// The proxy forks for an heir that has no slot for it, and so holds an empty timeline 2.
func TestBallotLiftsAFenceWhateverTheTimeline(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	full := bed.Standby("full", primary, keepWAL, testbed.Set("max_replication_slots", 1))
	full.SQL("select pg_create_physical_replication_slot('taken')")
	heir := bed.Standby("heir", primary, keepWAL, testbed.Set("synchronous_standby_names", "proxy"))
	proxy := bed.Proxy("proxy", primary, quickAdmin(bed), followsAnyOf(primary, full, heir))
	primary.Stop()

	_, err := tryHandover(bed, full, []testbed.Endpoint{proxy}, "--dry-run")
	requireFailure(bed, err, "max_replication_slots")
	mustHandOver(bed, full, proxy)
	full.Promote()
	proxy.WaitFor("timeline 2", func(s testbed.Status) bool { return s.Timeline == 2 })

	mustHandOver(bed, heir, proxy)
	full.SQL("select pg_drop_replication_slot('taken')") // too late
	proxy.Kill()
	proxy.Start()
	heir.Promote()
	heir.SQL(testbed.Insert)
	requireFollowing(bed, heir, proxy)
	requireSameSegments(bed, heir, proxy.WALDir())
}

func TestAbandonedBallotLiftsNoLaterFence(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	waitsForProxy := testbed.Set("synchronous_standby_names", "proxy")
	abandoned := bed.Standby("abandoned", primary, keepWAL, waitsForProxy)
	heir := bed.Standby("heir", primary, keepWAL, waitsForProxy)
	toAbandoned := bed.Link(abandoned, 0)
	proxy := bed.Proxy("proxy", primary, quickAdmin(bed), followsAnyOf(primary, toAbandoned, heir))
	primary.MakeSynchronous("proxy")

	mustHandOver(bed, abandoned, proxy)
	requireCLI(bed, proxy, "the fence is lifted", "resume")
	primary.SQL(insertRow("after the resume"))
	replayEverything(abandoned, primary)
	primary.Kill()
	mustHandOver(bed, heir, proxy)

	abandoned.Promote()
	commit := startWaitingCommit(bed, abandoned, "on the abandoned heir")
	waitForProbes(bed, toAbandoned)
	requireFenced(bed, true, proxy)
	heir.Promote()
	requireFollowing(bed, heir, proxy)
	requireRows(bed, heir, "after the resume", 1)
	requireStillWaiting(bed, abandoned, commit)
}

// Both times, the handover is under way and its heir has yet to get the ballot.
func TestHandoverFailsIfAProxyNoLongerStandsByIt(t *testing.T) {
	g := newGroup(parallelBed(t))
	slow := g.addStandby("slow")
	other := g.addStandby("other")
	g.startProxies(nil)
	g.feed.Cut()
	g.primary.SQL(insertRow("only on the proxies"))
	toP2 := g.Link(g.p2, 0)
	requireUndoneBy := func(event func(), reason string) {
		t.Helper()
		thaw := freezeBackend(g.Bed, slow, "startup")
		argv := handoverArgv(slow, []testbed.Endpoint{g.p1, toP2, g.ReservePort()}, "--timeout=1h")
		handover := g.Spawn(reason, append([]string{g.Walproxy()}, argv...))
		handover.WaitForLog("pointed the standby at")
		event()
		thaw()
		if handover.Wait() != 1 || shownBallot(g.Bed, slow) != 0 {
			t.Fatalf("want a failure that leaves no ballot:\n%s", handover.Log())
		}
		requireMatch(g.Bed, handover.Log(), reason)
	}

	requireUndoneBy(func() {
		toP2.Cut() // until the new log has the same WAL, and lacks only the promise
		g.p2.LoseDisk()
		g.p2.Start()
		g.p2.CatchUp(g.primary)
		toP2.Restore()
	}, "is no longer fenced")

	requireCLI(g.Bed, g.p1, "the fence is lifted", "resume")
	requireFollowing(g.Bed, g.primary, g.proxies...)
	g.primary.SQL(insertRow("only on the proxies"))
	requireUndoneBy(func() { g.handOver(other) }, "has been fenced by another handover")
	other.Promote()
	requireRows(g.Bed, other, "only on the proxies", 2)
	requireFollowing(g.Bed, other, g.proxies...)
}
