package test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// No one proxy has all that the heir lacks: p1 has the start, and the two with new disks have the end.
func TestHandoverFeedsTheHeirFromOneProxyAfterAnother(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	g.startProxies(nil)
	g.feed.Cut()
	g.primary.SQL(insertRow("at the start"))
	g.primary.WriteWAL(3)
	for _, proxy := range []*testbed.Proxy{g.p2, g.p3} {
		proxy.LoseDisk()
		g.primary.WaitFor("select not active from pg_replication_slots where slot_name = '" + proxy.Name + "'")
		g.primary.SQL("select pg_drop_replication_slot('" + proxy.Name + "'); checkpoint")
		proxy.Start()
		if s := proxy.WaitFor("a vote", isVoting); s.Oldest.LSN <= heir.LSN("select pg_last_wal_replay_lsn()")+mb {
			t.Fatalf("%s was meant to lack the heir's next byte: %+v", proxy.Name, s)
		}
	}
	waitForMark(g.Bed, g.p1, g.primary)
	g.p1.Kill()
	g.primary.WriteWAL(2)
	g.primary.SQL(insertRow("at the end"))
	g.primary.Kill()
	g.p1.Start()

	g.handOver(heir)
	heir.Promote()
	requireRows(g.Bed, heir, "at the start", 1)
	requireRows(g.Bed, heir, "at the end", 1)
	requireFollowing(g.Bed, heir, g.proxies...)
}

// The proxy that stalls is the furthest, and the one at which the heir has just been pointed.
func TestHandoverOutlastsAStalledSource(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	g.startProxies(nil)
	g.feed.Cut()
	g.primary.SQL(insertRow("only on the proxies"))
	g.p2.Stop()
	g.p3.Stop()
	g.p1.CatchUp(g.primary)
	g.primary.Kill()
	g.p2.Start()
	g.p3.Start()

	thaw := freezeBackend(g.Bed, heir, "startup")
	handover := g.Spawn("handover", append([]string{g.Walproxy()}, g.handoverArgv(heir)...))
	handover.WaitForLog("pointed the standby at")
	g.p1.Signal(syscall.SIGSTOP)
	thaw()
	if handover.Wait() != 0 {
		t.Fatalf("two sound proxies were left:\n%s", handover.Log())
	}
	heir.Promote()
	requireRows(g.Bed, heir, "only on the proxies", 1)
	g.p1.Signal(syscall.SIGCONT)
	requireFollowing(g.Bed, heir, g.proxies...)
}

// The heir lags, and so gets both the last commit and the many segments of the torn record from the proxy.
func TestHandoverPassesOverALargeTornRecord(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary", keepWAL)
	feed := bed.Link(primary, 0)
	heir := bed.Standby("heir", feed, keepWAL)
	proxy := bed.Proxy("proxy", primary, quickAdmin(bed), followsAnyOf(primary, heir), haltsOnLoss)
	primary.MakeSynchronous("proxy")
	feed.Cut()
	pauseBackgroundWriter(bed, primary)
	freezeBackend(bed, primary, "walwriter")
	primary.SQL(insertRow("before the torn record"))
	start := primary.Flushed()

	// Nobody flushes its end, so only the segments that it has filled leave the primary.
	recordEnd := primary.LSN("select pg_logical_emit_message(false, 'test', repeat('x', 20 << 20))")
	end := primary.Flushed()
	if end < start+17*mb || end >= recordEnd {
		t.Fatalf("the record from %s to %s is flushed up to %s", start, recordEnd, end)
	}
	proxy.WaitFor("the torn record", func(s testbed.Status) bool { return s.Durable.LSN >= end })
	primary.Kill()

	mustHandOver(bed, heir, proxy)
	heir.Promote()
	requireRows(bed, heir, "before the torn record", 1)
	requireFollowing(bed, heir, proxy)
}

// The walreceiver of newer minor releases will not start beyond the position that its upstream reports.
func TestHandoverReachesAnHeirBeyondWhatIsConfirmed(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary", keepWAL)
	feed := bed.Link(primary, 0)
	heir := bed.Standby("heir", feed, keepWAL)
	upstream := bed.Link(primary, 0)
	proxy := bed.Proxy("proxy", upstream, quickAdmin(bed), followsAnyOf(upstream, heir),
		testbed.WithTap(bed.Tap("tap", primary)), testbed.Set("upstream.timeout", "1h"))
	proxy.WaitFor("the tap", isTapping)
	confirmed := proxy.CatchUp(primary).Confirmed.LSN

	upstream.Stall()
	primary.SwitchWAL()
	replayEverything(heir, primary)
	feed.Cut()
	primary.SQL(insertRow("in the held tail"))
	end := primary.Flushed()
	held := proxy.WaitFor("the held tail", func(s testbed.Status) bool { return s.Durable.LSN >= end })
	if segmentStart(held.Confirmed.LSN, mb) != segmentStart(confirmed, mb) {
		t.Fatalf("the walsender was meant to lag by a segment: %+v", held)
	}
	primary.Kill()
	upstream.Cut()

	mustHandOver(bed, heir, proxy)
	heir.Promote()
	requireRows(bed, heir, "in the held tail", 1)
	requireFollowing(bed, heir, proxy)
}

func TestHeldTailGoesToNoLaterNamesakeOfTheHeir(t *testing.T) {
	t.Parallel()
	for name, settingsAreFixed := range map[string]bool{"under a one-time name": false, "under its own": true} {
		t.Run(name, func(t *testing.T) {
			bed := parallelBed(t)
			h := holdCommitForAdmin(bed)
			if settingsAreFixed { // ALTER SYSTEM writes there first
				bed.Must(os.Mkdir(filepath.Join(h.standby.DataDir, "postgresql.auto.conf.tmp"), 0o755))
			}
			output := mustHandOver(bed, h.standby, h.proxy)
			if settingsAreFixed {
				requireMatch(bed, output, "warning: the fence of .* has no ballot")
			}
			h.waitForHeldRow(h.standby)
			h.standby.Kill() // the failover is called off

			namesake := bed.Connect(h.proxy, "application_name=standby")
			reported := namesake.Position()
			stream := namesake.Stream(h.flushed)
			stream.Ping()
			if reported > h.flushed || stream.Revealed > h.flushed {
				t.Errorf("a later client has learnt of %s and %s, beyond %s", reported, stream.Revealed, h.flushed)
			}
		})
	}
}

// The handover needs both proxies, and itself takes the only connection of the first.
func TestHandoverTurnsToAnEqualProxyThatTheHeirCanReach(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	// The handover takes p1's only connection, so no other proxy may log in there.
	g.startProxies(ownOptions{
		"p1": {testbed.Set("limits.max_connections", 1), testbed.Set("group.conninfo", nil)},
		"p2": {testbed.Set("group.conninfo", nil)},
	})
	g.feed.Cut()
	g.p3.Kill()
	g.Until("p3 to have left p1", func() bool { return g.Scrape(g.p1.Admin)["walproxy_connections"] == 0 })
	g.primary.SQL(insertRow("on two proxies"))
	g.primary.Stop() // which leaves both with the same WAL

	const pointed = "pointed the standby at "
	requireMatch(g.Bed, g.handOver(heir), "(?s)"+pointed+g.p1.Addr()+".*"+pointed+g.p2.Addr())
	heir.Promote()
	requireRows(g.Bed, heir, "on two proxies", 1)
}
