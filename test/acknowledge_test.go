package test

import (
	"fmt"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestCommitWaitsForTheProxysFlush(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.Disk("disk", 0)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary, testbed.On(disk))
	primary.MakeSynchronous("proxy")
	before := proxy.CatchUp(primary).Durable.LSN

	disk.HoldFlushes()
	commit := startBlockedCommit(bed, primary)
	end := primary.Flushed()
	s := proxy.WaitFor("the commit's WAL", func(s testbed.Status) bool { return s.Confirmed.LSN >= end })
	bed.Connect(proxy).Stream(before).ReadTo(end) // clients need not wait for the proxy's disk
	reported := primary.LSN("select flush_lsn from " + testbed.Streams)
	if commit.Done() || reported >= end || s.Durable.LSN >= end {
		t.Fatalf("WAL up to %s is not flushed, yet the proxy reported %s: %+v", end, reported, s)
	}

	disk.ReleaseFlushes()
	bed.Must(commit.Wait())
	if apply := primary.SQL("select replay_lsn from " + testbed.Streams); apply != "" {
		t.Errorf("the proxy applies nothing, yet reported %s", apply)
	}
}

func TestFailedFlushIsFatal(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.Disk("disk", 0)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.On(disk))
	primary.MakeSynchronous("proxy")

	disk.FailFlushes(true)
	commit := startBlockedCommit(bed, primary)
	if proxy.Wait() <= 0 {
		t.Error("the proxy did not exit with an error")
	}
	proxy.WaitForLog("input/output error")
	if commit.Done() {
		t.Fatal("a commit was acknowledged after a failed flush")
	}

	disk.FailFlushes(false)
	proxy.Start()
	bed.Must(commit.Wait())
	requireSameSegments(bed, primary, proxy.WALDir())
}

func TestAcknowledgedWALSurvivesACrash(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	link := bed.Link(primary, 0)
	proxy := bed.Proxy("proxy", link, testbed.WithTap(bed.Tap("tap", primary)))
	primary.MakeSynchronous("proxy")
	standby := bed.Standby("standby", proxy)
	load := primary.StartLoad("load", 2, 100)

	for round := range 4 {
		primary.WriteWAL(1)
		acknowledged := primary.LSN(fmt.Sprintf("select pg_logical_emit_message(true, 'round', '%d')", round))
		proxy.Kill()
		link.Cut() // so that all it has came from its own disk
		proxy.Start()
		if s := proxy.Status(); s.Durable.LSN < acknowledged || s.Mark.LSN < segmentStart(acknowledged, mb) {
			t.Fatalf("%s was acknowledged before the crash: %+v", acknowledged, s)
		}
		link.Restore()
	}

	load.Kill()
	primary.WaitFor("select count(*) = 0 from pg_stat_activity where application_name = 'pgbench'")
	requireSameData(bed, primary, standby)
	requireSameSegments(bed, primary, proxy.WALDir())
}
