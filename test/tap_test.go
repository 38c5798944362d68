package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestTapThatFailsIsUsedAgain(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments, slowDisk(bed))
	tap := bed.Tap("tap", primary, testbed.Stopped())
	link := bed.Link(tap, 0)
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(link))
	primary.MakeSynchronous("proxy")

	signal := func(s syscall.Signal) func() { return func() { tap.Signal(s) } }
	for _, fault := range []struct {
		name         string
		begin, cease func()
	}{
		{"not started yet", func() {}, tap.Start},
		{"killed", tap.Kill, tap.Start},
		{"stopped", signal(syscall.SIGSTOP), signal(syscall.SIGCONT)},
		{"cut off", link.Cut, link.Restore},
	} {
		t.Log("the tap is", fault.name)
		fault.begin()
		primary.SQL(testbed.Insert)
		primary.WriteWAL(3)
		primary.SQL(testbed.Insert)
		fault.cease()
		requireEarlyBytes(bed, primary, proxy)
	}

	t.Log("the primary restarts")
	primary.Restart()
	requireEarlyBytes(bed, primary, proxy)

	requireSameSegments(bed, primary, proxy.WALDir())
	if retracted := proxy.Status().RetractedBytes; retracted != 0 {
		t.Errorf("%d bytes from an honest tap were retracted", retracted)
	}
}

func TestTapFollowsRecycledSegments(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, slowDisk(bed), testbed.Set("min_wal_size", "16MB"),
		testbed.Set("log_checkpoints", "on"))
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(bed.Tap("tap", primary)))
	primary.MakeSynchronous("proxy")
	standby := bed.Standby("standby", proxy)

	load := primary.StartLoad("load", 2, 100)
	for range 4 {
		primary.WriteWAL(2)
		primary.SwitchWAL()
		primary.SQL("checkpoint")
	}
	// Too large for the tap, which has to find its place again afterwards.
	primary.SQL("select pg_logical_emit_message(true, 'large', repeat('x', 12 << 20))")
	load.Kill()

	primary.WaitForLog(`[1-9]\d* recycled`)
	requireEarlyBytes(bed, primary, proxy)
	requireSameData(bed, primary, standby)
	if retracted := proxy.Status().RetractedBytes; retracted != 0 {
		t.Errorf("%d bytes from an honest tap were retracted", retracted)
	}
}

func TestTapOnADivergedCopyIsOverruled(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments, slowDisk(bed))
	twin := bed.Primary("twin", testbed.Data(bed.Path("twin")), testbed.Stopped())
	tap := bed.Tap("tap", twin, testbed.Stopped())
	link := bed.Link(primary, 0)
	proxy := bed.Proxy("proxy", link, testbed.WithTap(tap))
	primary.MakeSynchronous("proxy")
	standby := bed.Standby("standby", proxy)

	// The twin parts from the primary where the proxy stands, so that its
	// records pass every check but the comparison.
	standby.CatchUp(primary)
	proxy.CatchUp(primary)
	link.Stall()
	primary.Kill()
	bed.CopyDir(primary.DataDir, twin.DataDir)
	twin.Start()
	twin.SQL("insert into t select 'twin' from generate_series(1, 1000)")
	tap.Start()
	proxy.WaitFor("the twin's WAL", func(s testbed.Status) bool { return s.Durable.LSN > s.Confirmed.LSN+10000 })

	primary.Start()
	link.Restore()
	for n := range 10 {
		twin.SQL("insert into t values ('twin')")
		primary.SQL(fmt.Sprintf("insert into t values ('primary %d')", n))
	}
	requireSameData(bed, primary, standby)
	requireSameSegments(bed, primary, proxy.WALDir())
	if s := proxy.Status(); s.RetractedBytes == 0 {
		t.Errorf("nothing was retracted: %+v", s)
	}

	tap.Settings["wal_dir"] = primary.WALDir()
	tap.Restart()
	requireEarlyBytes(bed, primary, proxy)
}

func TestTapOnAnotherClusterIsRefused(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments, slowDisk(bed))
	stranger := bed.Primary("stranger", smallSegments, testbed.OtherCluster())
	stranger.WriteWAL(2)
	tap := bed.Tap("tap", stranger)
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(tap))
	primary.MakeSynchronous("proxy")

	refused := proxy.WaitFor("the tap to be refused", func(s testbed.Status) bool {
		primary.SQL(testbed.Insert)
		return strings.Contains(s.Tap.Error, "system")
	})
	if refused.EarlyBytes != 0 || refused.RetractedBytes != 0 {
		t.Errorf("another cluster's WAL was taken in: %+v", refused)
	}

	tap.Settings["wal_dir"] = primary.WALDir()
	tap.Restart()
	requireEarlyBytes(bed, primary, proxy)
	requireSameSegments(bed, primary, proxy.WALDir())
}

func TestTapGivesAStockClientNoWAL(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	tap := bed.Tap("tap", primary)

	client, err := bed.TryConnect(tap)
	if err == nil {
		err = client.Ask("START_REPLICATION %s TIMELINE 1", segmentStart(primary.Barrier(), defaultSegment)).Error
	}
	requireFailure(bed, err, "(?i)tap.*SQLSTATE")
}
