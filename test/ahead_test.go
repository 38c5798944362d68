package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// An aheadPair is a primary, and a proxy that acknowledges ahead.
type aheadPair struct {
	*testbed.Bed
	primary *testbed.Postgres
	tap     *testbed.Tap
	proxy   *testbed.Proxy
	// walsender is the proxy's way to the primary.
	walsender *testbed.Link
}

func startAheadPair(bed *testbed.Bed, primary *testbed.Postgres, options ...testbed.Option) aheadPair {
	bed.Helper()
	p := aheadPair{Bed: bed, primary: primary, tap: bed.Tap("tap", primary), walsender: bed.Link(primary, 0)}
	p.proxy = bed.Proxy("proxy", p.walsender, append(options, testbed.WithTap(p.tap), testbed.Ahead())...)
	return p
}

// stallWalsenders leaves proxies only the tap, at the start of a segment, since no acknowledgement can leave it.
func stallWalsenders(primary *testbed.Postgres, links []*testbed.Link, proxies ...*testbed.Proxy) {
	primary.SwitchWAL()
	goal := primary.Barrier()
	for _, proxy := range proxies {
		proxy.WaitFor("the mark", func(s testbed.Status) bool { return s.Mark.LSN >= goal })
		proxy.WaitUntilAhead(primary)
	}
	for _, link := range links {
		link.StallFromTarget()
	}
}

func (p aheadPair) stallWalsender(others ...*testbed.Proxy) {
	stallWalsenders(p.primary, []*testbed.Link{p.walsender}, append([]*testbed.Proxy{p.proxy}, others...)...)
}

func waitForAheadReason(proxy *testbed.Proxy, reason string) {
	proxy.WaitFor("the reason "+reason, func(s testbed.Status) bool {
		return !s.Ahead.Active && strings.Contains(s.Ahead.Reason, reason)
	})
}

// requireCommitWaits starts a commit, and requires it to return only after release.
func requireCommitWaits(bed *testbed.Bed, primary *testbed.Postgres, release func()) {
	bed.Helper()
	commit := startBlockedCommit(bed, primary)
	primary.WaitFor(fmt.Sprintf("select max(reply_time) > '%s' from %s", primary.SQL("select now()"), testbed.Streams))
	if commit.Done() {
		bed.Fatalf("the commit has returned")
	}
	release()
	bed.Must(commit.Wait())
}

func TestAheadACommitWaitsOnlyForTheProxy(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.Disk("proxy", 0)
	p := startAheadPair(bed, quickPrimary(bed, "primary"), testbed.On(disk))
	p.primary.MakeSynchronous("proxy")
	standby := bed.Standby("standby", p.proxy)

	t.Log("the walsender is stalled")
	p.stallWalsender()
	p.primary.SQL(insertRow("ahead"))
	if s := p.proxy.Status(); s.Acknowledged.LSN <= s.Confirmed.LSN {
		t.Fatalf("nothing was acknowledged ahead: %+v", s)
	}
	requireRows(bed, standby, "ahead", 0)
	requireCLI(bed, p.proxy, "acknowledging ahead", "status")

	t.Log("so is the proxy's disk")
	disk.HoldFlushes()
	p.primary.SQL("set synchronous_commit = remote_write; " + testbed.Insert)
	commit := startBlockedCommit(bed, p.primary)
	if s := p.proxy.Status(); s.Acknowledged.LSN >= p.primary.Flushed() {
		t.Fatalf("a commit was acknowledged before it was flushed: %+v", s)
	}
	disk.ReleaseFlushes()
	bed.Must(commit.Wait())

	t.Log("the tap is dead")
	p.tap.Kill()
	waitForAheadReason(p.proxy, "the tap is not connected")
	requireCommitWaits(bed, p.primary, p.walsender.Restore)
	p.tap.Start()
	p.proxy.WaitUntilAhead(p.primary)

	t.Log("a reload turns it off")
	p.proxy.Settings["upstream.acknowledge"] = "confirmed"
	p.proxy.Reload()
	p.proxy.WaitForLog("reconnecting, to start or stop")
	requireEarlyBytes(bed, p.primary, p.proxy)
	p.primary.WriteWAL(1)
	waitForMark(bed, p.proxy, p.primary)
	p.walsender.StallFromTarget()
	requireCommitWaits(bed, p.primary, p.walsender.Restore)
	requireSameData(bed, p.primary, standby)
}

func TestAheadHarmsNoPrimary(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.Disk("primary", 0)
	primary := bed.Primary("primary", testbed.On(disk))
	p := startAheadPair(bed, primary)
	p.primary.MakeSynchronous("proxy")
	standby := bed.Standby("standby", p.proxy)
	pauseBackgroundWriter(bed, primary)
	thawWALWriter := freezeBackend(bed, primary, "walwriter")
	p.stallWalsender()
	primary.SQL(insertRow("returned"))
	flushed := primary.Flushed()
	segment := primary.SegmentName(flushed)

	t.Log("the slot passes the primary's own flush")
	disk.HoldFlushes()
	commit := primary.GoSQL(fmt.Sprintf("insert into t select '%s' from generate_series(1, 1000)", unflushedRow))
	const slotIsAhead = "select restart_lsn > pg_current_wal_flush_lsn() + 40000 from pg_replication_slots"
	primary.WaitFor(slotIsAhead)
	crashed := bed.Path("crashed")
	bed.CopyDir(primary.DataDir, crashed)
	if commit.Done() {
		t.Fatal("the commit returned before the primary flushed it")
	}

	t.Log("a checkpoint stores it, and the power fails")
	disk.ReleaseFlushes()
	bed.Must(commit.Wait())
	thawWALWriter()
	primary.SQL("checkpoint")
	p.walsender.Cut()
	primary.Kill()
	// All but the slot goes back to the moment of the held flush.
	slot := readFile(bed, primary.DataDir, "pg_replslot/proxy/state")
	bed.Must(os.RemoveAll(primary.DataDir))
	bed.Must(os.Rename(crashed, primary.DataDir))
	bed.WriteFile(filepath.Join(primary.DataDir, "pg_replslot/proxy/state"), string(slot))
	eraseUnflushed(bed, primary, segment, flushed)
	primary.Start()
	primary.SQL("checkpoint")
	if got := primary.SQL(slotIsAhead + " where wal_status = 'reserved'"); got != "t" {
		t.Fatalf("the slot was meant to be beyond the end of WAL, and valid: %q", got)
	}

	t.Log("the proxy follows the second life")
	p.walsender.Restore()
	p.proxy.WaitUntilAhead(primary)
	primary.SQL(insertRow("second life"))
	requireSameData(bed, primary, standby)
	requireRows(bed, standby, "returned", 1)
	requireSetAside(bed, p.proxy, "unflushed", unflushedRow)
	if s := p.proxy.Status(); s.LostCommits != 0 || s.Ahead.Alarm != "" {
		t.Errorf("a crash of the primary raised an alarm: %+v", s)
	}

	t.Log("the primary shuts down")
	primary.Stop()
	control := bed.Run("pg_controldata", primary.DataDir)
	requireMatch(bed, control, "state: +shut down$")
	standby.WaitFor(fmt.Sprintf("select pg_last_wal_replay_lsn() = '%s'", p.proxy.Status().Acknowledged))
}

func TestAheadATapThatLiesRaisesTheAlarm(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	twin := bed.Standby("twin", primary)
	tap := bed.Tap("tap", twin)
	// The files of a standby that is quicker than the proxy pass every check, for as long as it is one.
	walsender := bed.Link(primary, 100*time.Millisecond)
	proxy := bed.Proxy("proxy", walsender, testbed.WithTap(tap), testbed.Ahead(), quickAdmin(bed))
	primary.MakeSynchronous("proxy")
	standby := bed.Standby("standby", proxy)
	pauseBackgroundWriter(bed, primary)
	primary.SwitchWAL()
	waitForMark(bed, proxy, primary)
	proxy.WaitUntilAhead(primary)
	replayEverything(twin, primary)
	walsender.SetRoundTrip(0)

	twin.Kill()
	bed.Must(os.Remove(filepath.Join(twin.DataDir, "standby.signal")))
	twin.Start()
	twin.SQL("set synchronous_commit = local; " + insertRow("a lie"))
	lie := twin.LSN("select pg_logical_emit_message(false, 'more', repeat('x', 300000))")
	twin.Barrier()
	proxy.WaitFor("the twin's WAL to be acknowledged", func(s testbed.Status) bool { return s.Acknowledged.LSN >= lie })
	twin.Kill()
	primary.SQL(insertRow("the truth"))
	proxy.WaitFor("the alarm", func(s testbed.Status) bool { return s.Ahead.Alarm != "" && isStreaming(s) })
	requireSameData(bed, primary, standby)
	requireSetAside(bed, proxy, "unflushed", "a lie")
	requireProblem(bed, proxy, "contradicts", "reload")

	t.Log("commits return without the proxy, up to where the lie went")
	_, err := tryHandover(bed, standby, []testbed.Endpoint{proxy}, "--dry-run")
	requireFailure(bed, err, "learner")
	primary.WriteWAL(1)
	proxy.WaitFor("a vote", isVoting)

	tap.Settings["wal_dir"] = primary.WALDir()
	tap.Restart()
	requireEarlyBytes(bed, primary, proxy)
	waitForAheadReason(proxy, "until a reload")
	if alarm := bed.Scrape(proxy.Admin)["walproxy_ahead_alarm"]; alarm != 1 {
		t.Errorf("the alarm's metric is %g", alarm)
	}
	proxy.Reload()
	proxy.WaitUntilAhead(primary)
}

func TestAheadAlongAChain(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	p := startAheadPair(bed, primary, testbed.Set("synchronous_standby_names", "far"))
	between := bed.Link(p.proxy, 0)
	far := bed.Proxy("far", between, testbed.Ahead(), compressed, quickAdmin(bed))
	primary.MakeSynchronous("proxy")
	heir := bed.Standby("heir", far)

	p.stallWalsender(far)
	for range 5 {
		primary.SQL(insertRow("returned"))
	}
	requireRows(bed, heir, "returned", 0)
	between.Stall()
	requireCommitWaits(bed, primary, between.Restore)

	primary.Kill()
	p.proxy.Kill()
	mustHandOver(bed, heir, far)
	heir.Promote()
	requireRows(bed, heir, "returned", 5)
}

// The longest tail of the three is of the primary's last life, and must not win.
func TestAheadAGroupHandsOverItsHeldTail(t *testing.T) {
	g := newGroup(parallelBed(t))
	bed, primary := g.Bed, g.primary
	heir := g.addStandby("heir")
	tap := bed.Tap("tap", primary)
	var walsenders []*testbed.Link
	own := ownOptions{}
	for _, name := range []string{"p1", "p2", "p3"} {
		link := bed.Link(primary, 0)
		walsenders = append(walsenders, link)
		own[name] = []testbed.Option{followsAnyOf(link, heir), testbed.WithTap(tap), testbed.Ahead()}
	}
	g.startProxies(own)

	t.Log("the primary loses WAL that all three have acknowledged")
	pauseBackgroundWriter(bed, primary)
	stallWalsenders(primary, walsenders, g.proxies...)
	g.feed.Cut()
	flushed := primary.Barrier()
	segment := primary.SegmentName(flushed)
	primary.SQL("set synchronous_commit = local; select pg_logical_emit_message(true, 'lost', repeat('x', 500000))")
	stale := primary.Flushed()
	g.p3.WaitFor("the stale tail", func(s testbed.Status) bool { return s.Acknowledged.LSN >= stale })
	for _, link := range walsenders {
		link.Cut()
	}
	primary.Kill()
	eraseUnflushed(bed, primary, segment, flushed)

	t.Log("two of them acknowledge commits of its next life")
	primary.Start()
	for i, proxy := range g.proxies[:2] {
		walsenders[i].Restore()
		proxy.WaitUntilAhead(primary)
	}
	walsenders[0].StallFromTarget()
	walsenders[1].StallFromTarget()
	for range 5 {
		primary.SQL(insertRow("returned"))
	}
	if end := primary.Flushed(); end >= stale || g.p1.Status().Confirmed.LSN >= end {
		t.Fatalf("the commits end at %s, and were meant to be held, and short of %s", end, stale)
	}
	primary.Kill()
	walsenders[0].Cut()
	walsenders[1].Cut()
	g.p1.Kill()

	g.handOver(heir)
	heir.Promote()
	requireRows(bed, heir, "returned", 5)
	g.p1.Start()
	requireFollowing(bed, heir, g.proxies...)
}
