package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var haltsOnLoss = testbed.Set("upstream.on_lost_commits", "halt")

func hasHalted(s testbed.Status) bool { return s.Upstream.State == "halted" }

func requireLost(bed *testbed.Bed, s testbed.Status, want int64) {
	bed.Helper()
	if s.LostCommits != want {
		bed.Fatalf("want %d lost commits: %+v", want, s)
	}
}

// No plain commit is lost. The heir shows a ballot, but one that was abandoned, which excuses nothing.
func TestLostTwoPhaseRecordsCountUntilAccepted(t *testing.T) {
	bed := parallelBed(t)
	twoPhase := testbed.Set("max_prepared_transactions", 2)
	primary := quickPrimary(bed, "primary", twoPhase)
	feed := bed.Link(primary, 0)
	hasty := bed.Standby("hasty", feed, keepWAL, twoPhase)
	options := []testbed.Option{quickAdmin(bed), followsAnyOf(primary, hasty)}
	following := bed.Proxy("following", primary, options...)
	halting := bed.Proxy("halting", primary, append(options, haltsOnLoss)...)
	proxies := []*testbed.Proxy{following, halting}
	primary.Set("synchronous_standby_names", "2 (following, halting)")
	primary.SQL("checkpoint")
	primary.SQL("begin; " + testbed.Insert + "; prepare transaction 'undone'")
	mustHandOver(bed, hasty, following, halting)
	for _, proxy := range proxies {
		requireCLI(bed, proxy, "the fence is lifted", "resume")
	}
	feed.Cut()

	primary.SQL("rollback prepared 'undone'")
	primary.SQL("begin; " + insertRow("prepared and lost") + "; prepare transaction 'lost'")
	primary.Kill()
	hasty.Promote()
	requireLost(bed, halting.WaitFor("the halt", hasHalted), 2)
	requireLost(bed, following.WaitFor("timeline 2", func(s testbed.Status) bool { return s.Timeline == 2 }), 2)
	requireCLIFailure(bed, halting, "drops 2 commits", "resume")

	for _, proxy := range proxies {
		proxy.Kill()
		proxy.Start()
		requireLost(bed, proxy.Status(), 2)
		proxy.WaitFor("the new primary", func(s testbed.Status) bool { return isStreaming(s) || hasHalted(s) })
		requireCLI(bed, proxy, "accepted the loss of 2 commits", "resume", "--force")
		requireFollowing(bed, hasty, proxy)
		proxy.Kill()
		proxy.Start()
		requireLost(bed, proxy.Status(), 0)
		requireSetAside(bed, proxy, "accepted", "prepared and lost")
	}
}

// The standby that was promoted too soon lives on, with the timeline number that the rescuer takes.
func TestSavedCommitsAreNoLongerLost(t *testing.T) {
	g := newGroup(parallelBed(t))
	hasty := g.addStandby("hasty")
	rescuer := g.addStandby("rescuer")
	halts := []testbed.Option{haltsOnLoss}
	g.startProxies(ownOptions{"p1": halts, "p2": halts, "p3": halts})
	g.feed.Cut()
	for range 3 {
		g.primary.SQL(insertRow("to be saved"))
	}
	end := g.primary.Flushed()
	for _, proxy := range g.proxies {
		proxy.WaitFor("the commits", func(s testbed.Status) bool { return s.Acknowledged.LSN >= end })
	}
	g.primary.Kill()
	hasty.Promote()
	for _, proxy := range g.proxies {
		requireLost(g.Bed, proxy.WaitFor("the halt", hasHalted), 3)
	}

	g.p1.Kill() // it misses the rescue
	g.handOver(rescuer)
	rescuer.Promote()
	g.p1.Start()
	requireRows(g.Bed, rescuer, "to be saved", 3)
	requireFollowing(g.Bed, rescuer, g.proxies...)
	g.p2.Kill()
	g.p2.Start()
	requireLost(g.Bed, g.p2.Status(), 0)
}

func TestHandoverThatAllowedALossLeavesItCounted(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	g.startProxies(nil)
	g.feed.Cut()
	g.p3.Kill()
	g.primary.SQL(insertRow("out of reach"))
	g.primary.Kill()
	g.p1.Kill()
	g.p2.Kill()
	g.p3.Start()

	requireMatch(g.Bed, g.handOver(heir, "--allow-data-loss"), "commits may be lost")
	heir.Promote()
	g.p1.Start()
	heir.SQL(testbed.Insert)
	requireLost(g.Bed, g.p1.Status(), 1)
	requireSetAside(g.Bed, g.p1, "", "out of reach")
}

// The primary comes back from a snapshot of its disk, on the same timeline.
func TestAcknowledgedTailOutlivesAPrimaryThatLostIt(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary", keepWAL)
	following := bed.Proxy("following", primary)
	halting := bed.Proxy("halting", primary, haltsOnLoss)
	proxies := []*testbed.Proxy{following, halting}
	primary.Set("synchronous_standby_names", "2 (following, halting)")
	end := primary.Barrier()
	primary.Stop()
	marks := map[*testbed.Proxy][]byte{}
	for _, proxy := range proxies {
		proxy.WaitFor("the mark", func(s testbed.Status) bool { return s.Mark.LSN >= end })
		marks[proxy] = readFile(bed, proxy.DataDir, "mark")
	}
	snapshot := bed.Path("snapshot")
	bed.CopyDir(primary.DataDir, snapshot)

	primary.Start()
	primary.SQL("checkpoint")
	primary.SQL(insertRow("acknowledged"))
	primary.SQL(insertRow("acknowledged"))
	primary.Kill()
	for _, proxy := range proxies { // as if each had died before its next mark
		proxy.Kill()
		bed.WriteFile(filepath.Join(proxy.DataDir, "mark"), string(marks[proxy]))
	}
	bed.Must(os.RemoveAll(primary.DataDir))
	bed.Must(os.Rename(snapshot, primary.DataDir))
	primary.Start()
	primary.WriteWAL(1)

	following.Start()
	requireLost(bed, following.CatchUp(primary), 2)
	requireSetAside(bed, following, "", "acknowledged")
	halting.Start()
	requireLost(bed, halting.WaitFor("the halt", hasHalted), 2)
	requireCLI(bed, halting, "accepted the loss of 2 commits", "resume", "--force")
	requireFollowing(bed, primary, halting)
	requireSetAside(bed, halting, "accepted", "acknowledged")
}

// A base backup copies postgresql.auto.conf, and with it the ballot of a handover that lost nothing.
func TestInheritedBallotExcusesNoLoss(t *testing.T) {
	bed := parallelBed(t)
	old := quickPrimary(bed, "old")
	primary := bed.Standby("primary", old, keepWAL, testbed.Set("synchronous_standby_names", "proxy"))
	proxy := bed.Proxy("proxy", old, quickAdmin(bed), followsAnyOf(old, primary))
	old.Kill()
	mustHandOver(bed, primary, proxy)
	primary.Promote()
	feed := bed.Link(primary, 0)
	clone := bed.Standby("clone", feed, keepWAL)
	if shownBallot(bed, clone) == 0 {
		t.Fatal("the clone was meant to inherit the ballot")
	}
	proxy.Settings["upstream.conninfo"] = testbed.MultiHostConninfo([]testbed.Endpoint{primary, clone})
	proxy.Restart()

	replayEverything(clone, primary)
	feed.Cut()
	primary.SQL(insertRow("not on the clone"))
	primary.Kill()
	clone.Promote()
	requireLost(bed, proxy.WaitFor("timeline 3", func(s testbed.Status) bool { return s.Timeline == 3 }), 1)
	requireSetAside(bed, proxy, "", "not on the clone")
}

// p1 sleeps through two handovers, of which only the second is sure to be lossless.
func TestALaterHandoverExcusesOnlyWhatNeverHadAQuorum(t *testing.T) {
	for name, returned := range map[string]bool{"returned": true, "waiting": false} {
		t.Run(name, func(t *testing.T) {
			g := newGroup(parallelBed(t))
			first := g.addStandby("first")
			second := g.Standby("second", first, keepWAL, testbed.Set("synchronous_standby_names", anyTwoOfThree))
			g.hosts = append(g.hosts, second)
			g.startProxies(nil)
			g.feed.Cut()
			g.p3.Kill()
			if returned {
				g.primary.SQL(insertRow("left behind"))
			} else {
				g.p2.Kill()
				startWaitingCommit(g.Bed, g.primary, "left behind")
				end := g.primary.Flushed()
				g.p1.WaitFor("the commit", func(s testbed.Status) bool { return s.Acknowledged.LSN >= end })
			}
			g.primary.Kill()
			g.p1.Kill()
			g.p3.Start()
			if returned {
				g.p2.LoseDisk()
				g.handOver(first, "--allow-data-loss")
				first.Promote()
				g.p2.Start()
				g.p2.WaitFor("the heir", isStreaming)
				requireCLI(g.Bed, g.p2, "acknowledges|full member", "join") // the old primary never answers
			} else {
				g.p2.Start()
				g.handOver(first)
				first.Promote()
			}
			requireFollowing(g.Bed, first, g.p2, g.p3)
			first.Kill()
			g.handOver(second)
			second.Promote()
			second.SQL(testbed.Insert)

			g.p1.Start()
			g.p1.WaitFor("timeline 3", func(s testbed.Status) bool { return s.Timeline == 3 })
			requireSetAside(g.Bed, g.p1, map[bool]string{true: "", false: "no quorum"}[returned], "left behind")
		})
	}
}
