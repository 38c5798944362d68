//go:build release

package test

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// releasedMember runs the release, which does not know the key group.conninfo.
func releasedMember(bed *testbed.Bed) []testbed.Option {
	return []testbed.Option{testbed.Binary(bed.ReleasedWalproxy()), testbed.Set("group.conninfo", nil)}
}

// The first handover is this version's and needs the old proxy. The second is the release's, and has no ballot.
func TestReleaseSharesAGroupThroughTwoFailovers(t *testing.T) {
	g := newGroup(parallelBed(t))
	second := g.addStandby("second")
	third := g.addStandby("third")
	down := g.Link(second, 0)
	g.startProxies(ownOptions{"p1": releasedMember(g.Bed), "p2": {followsAnyOf(append(g.hosts, down)...)}})
	requireCheck(g.Bed, g.p3.Daemon, nil, "warning +group +"+g.p1.Addr()+" knows no ballots")
	awaitHealth(g.Bed, g.p3, 0, "^p1 .* streaming .* yes$", "could go to "+second.Addr())
	requireMatch(g.Bed, g.Run(g.Walproxy(), "status", "--config", g.p1.ConfigPath), `\Aupstream +streaming`)

	// With a host down, a new disk needs the word of the old proxy too.
	down.Cut()
	g.p2.LoseDisk()
	g.p2.Start()
	g.p2.WaitFor("a vote", isVoting)

	g.feed.Cut()
	g.p2.Kill()
	g.primary.SQL(insertRow("on the first"))
	g.primary.Kill()
	requireMatch(g.Bed, g.handOver(second), "warning: the fence of "+g.p1.Addr()+" has no ballot")
	second.Promote()
	g.p2.Start()
	second.SQL(insertRow("on the second"))
	requireFollowing(g.Bed, second, g.proxies...)
	second.Kill()

	g.Run(g.ReleasedWalproxy(), handoverArgv(third, []testbed.Endpoint{g.p1, g.p2, g.p3})...)
	third.Promote()
	requireFollowing(g.Bed, third, g.proxies...)
	requireRows(g.Bed, third, "on the first", 1)
	requireRows(g.Bed, third, "on the second", 1)

	// The log of an upgraded proxy is no learner, even with two hosts and both other proxies down.
	g.p2.Kill()
	g.p3.Kill()
	g.p1.SetBinary(g.Walproxy())
	g.p1.Settings["group.conninfo"] = g.p3.Settings["group.conninfo"]
	g.p1.Restart()
	requireFollowing(g.Bed, third, g.p1)
}

// The old proxy follows whichever heir is promoted first, and is too few for a quorum.
func TestReleaseInAMinorityRevivesNoDeposedHeir(t *testing.T) {
	g := newGroup(parallelBed(t))
	deposed := g.addStandby("deposed")
	heir := g.addStandby("heir")
	fromP2 := g.Link(deposed, 0)
	g.startProxies(ownOptions{"p1": releasedMember(g.Bed), "p2": {followsAnyOf(g.primary, fromP2, heir)}})
	g.primary.Stop()
	g.handOver(deposed)
	g.handOver(heir)

	deposed.Promote()
	commit := startWaitingCommit(g.Bed, deposed, "on the deposed heir")
	requireFollowing(g.Bed, deposed, g.p1)
	waitForProbes(g.Bed, fromP2)
	requireFenced(g.Bed, true, g.p2, g.p3)
	heir.Promote()
	heir.SQL(testbed.Insert)
	requireFollowing(g.Bed, heir, g.p2, g.p3)
	requireStillWaiting(g.Bed, deposed, commit)
}
