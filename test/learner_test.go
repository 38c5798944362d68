package test

import (
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func waitForLearner(proxy *testbed.Proxy, reason string) testbed.Status {
	return proxy.WaitFor("a learner that waits because of "+reason, func(s testbed.Status) bool {
		return s.Learner && strings.Contains(s.Learning, reason)
	})
}

// A listed host is down throughout, so each new disk learns from the other proxies.
func TestReplacedDisksRejoinByThemselves(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	down := g.Link(heir, 0)
	g.hosts = append(g.hosts, down)
	g.startProxies(nil)
	down.Cut()

	load := collectReceipts(g.Bed, g.primary.SuperuserConninfo())
	for _, proxy := range g.proxies {
		proxy.LoseDisk()
		load.waitForMore(20)
		proxy.Start()
		proxy.WaitFor("a vote", isVoting)
	}
	replayEverything(heir, g.primary)
	g.feed.Cut()
	load.waitForMore(50)
	g.primary.Kill()
	g.p1.LoseDisk()

	g.handOver(heir)
	heir.Promote()
	requireReceipts(g.Bed, load, heir)
	g.p1.Start()
	requireFollowing(g.Bed, heir, g.proxies...)
	if s := g.p1.Status(); s.Promise != shownBallot(g.Bed, heir) {
		t.Errorf("the new disk has not learned the heir's ballot: %+v", s)
	}
}

func TestLearnerWaitsUntilItIsJoined(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	toHeir := g.Link(heir, 0)
	g.startProxies(ownOptions{"p2": {followsAnyOf(g.primary, toHeir)}})
	toHeir.Cut()
	g.p1.Kill()
	g.p2.LoseDisk()
	g.p2.Start()

	commit := startWaitingCommit(g.Bed, g.primary, "waits for the learner")
	waitForLearner(g.p2, toHeir.Addr()+" has not answered")
	g.p2.Kill()
	g.p2.Start()
	served := g.p2.CatchUp(g.primary)
	g.Connect(g.p2).Stream(served.Oldest.LSN).ReadTo(served.Confirmed.LSN)
	requireCLI(g.Bed, g.p2, "learner: .*walproxy join", "status")
	g.requireRefused(heir, "only 1 of the 2 proxies needed: .*is a learner")
	if s := g.p2.Status(); !s.Learner || s.Acknowledged.LSN != 0 {
		t.Fatalf("want a learner that has acknowledged nothing: %+v", s)
	}
	requireStillWaiting(g.Bed, g.primary, commit)

	requireCLI(g.Bed, g.p2, "acknowledges, and counts in handovers", "join")
	if commit.Wait() != 0 {
		t.Fatalf("the commit failed:\n%s", commit.Log())
	}
	g.p2.Kill()
	g.p2.Start()
	g.p2.WaitFor("a vote", isVoting)
	requireCLI(g.Bed, g.p2, "a full member already", "join")
}

// p3 misses the handover. Were p2 to forget its promise, the two would be a quorum for the old primary.
func TestReplacedDiskDoesNotReviveADeposedPrimary(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	toHeir := g.Link(heir, 0)
	g.startProxies(ownOptions{"p2": {followsAnyOf(g.primary, toHeir)}})
	g.feed.Cut()
	_, err := tryHandover(g.Bed, heir, []testbed.Endpoint{g.p1, g.p2, g.ReservePort()})
	g.Must(err)
	commit := startWaitingCommit(g.Bed, g.primary, "on the deposed primary")

	toHeir.Cut()
	g.p2.LoseDisk()
	g.p2.Launch()
	g.p2.WaitForLog("the proxy p1 has ballot")
	g.p1.Kill()
	waitForLearner(g.p2, "neither have enough other proxies")
	toHeir.Restore()
	waitForLearner(g.p2, toHeir.Addr()+" has ballot")
	g.p2.CatchUp(g.primary)
	requireStillWaiting(g.Bed, g.primary, commit)

	heir.Promote()
	heir.SQL(testbed.Insert)
	requireFollowing(g.Bed, heir, g.p2, g.p3)
	requireStillWaiting(g.Bed, g.primary, commit)
}

// The commit is on p1 and p2. p2 comes back empty when there is no primary to learn from.
func TestEmptyProxyCountsInNoHandover(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	g.startProxies(nil)
	g.feed.Cut()
	g.p3.Kill()
	g.primary.SQL(insertRow("on two proxies"))
	g.primary.Kill()
	g.p1.Kill()
	g.p2.LoseDisk()
	g.p2.Launch()
	g.p3.Start()
	g.Eventually("the empty proxy to answer", func() error {
		_, err := g.p2.Get("/status")
		return err
	})

	g.requireRefused(heir, "only 1 of the 2 proxies needed")
	g.requireRefused(heir, "only 1 of the 2 proxies needed", "--need=2")
	g.p1.Start()
	g.handOver(heir)
	heir.Promote()
	requireRows(g.Bed, heir, "on two proxies", 1)
	requireFollowing(g.Bed, heir, g.proxies...)
}

func TestLoneLearnerGivesUpOnASilentHost(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	silent := bed.Link(primary, 0)
	silent.Stall()
	proxy := bed.Proxy("proxy", primary, followsAnyOf(silent, primary))

	requireFollowing(bed, primary, proxy)
	proxy.WaitForLog("acknowledging without word from every host.*" + silent.Addr())
}

// A handover that sends no ballot, as older releases do, would count any proxy that takes its fence.
func TestLearnerFailsAFenceThatKnowsNoLearners(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	g.startProxies(nil)
	heir.Kill()
	g.p1.Kill()
	g.p2.LoseDisk()
	g.p2.Start()
	waitForLearner(g.p2, "has not answered")

	_, err := g.TryRun("psql", "-Xc", "FENCE 1", "--host", g.p2.DataDir, "walproxy")
	requireFailure(g.Bed, err, "is a learner")
	requireFenced(g.Bed, true, g.p2)
	g.Run("psql", "-Xc", "FENCE 1", "--host", g.p3.DataDir, "walproxy")
}
