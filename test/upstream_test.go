package test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestReconnectLeavesNoGap(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	link := bed.Link(primary, 0)
	// Its client reads only after each outage.
	proxy := bed.Proxy("proxy", link, testbed.Set("clients.shutdown_timeout", "0s"))
	stream := bed.Connect(proxy).Stream(proxy.CatchUp(primary).Confirmed.LSN)

	for _, outage := range []struct {
		name         string
		begin, cease func()
	}{
		{"a cut link", link.Cut, link.Restore},
		{"a terminated walsender", func() { primary.SQL("select pg_terminate_backend(pid) from pg_stat_replication") },
			func() {}},
		{"a restart", primary.Restart, func() {}},
		{"a crash", func() {
			primary.Kill()
			primary.Start()
		}, func() {}},
	} {
		t.Log("after", outage.name)
		primary.WriteWAL(1)
		outage.begin()
		end := primary.WriteWAL(2)
		outage.cease()
		stream.ReadTo(end)
		stream.Report(end)
	}
	requireSameSegments(bed, primary, proxy.WALDir())
}

func TestUpstreamTimeout(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", testbed.Set("wal_sender_timeout", "3s"))
	link := bed.Link(primary, 0)
	proxy := bed.Proxy("proxy", link, testbed.Set("upstream.timeout", "3s"))
	proxy.CatchUp(primary)

	walsender := primary.Walsenders()
	primary.WaitFor("select reply_time - backend_start > '4s' from " + testbed.Streams)
	if now := primary.Walsenders(); !slices.Equal(now, walsender) {
		t.Errorf("an idle connection was replaced: walsender %v became %v", walsender, now)
	}

	link.Stall()
	proxy.WaitFor("a silent upstream to be given up", func(s testbed.Status) bool {
		return !isStreaming(s) && s.Upstream.Error != ""
	})
	link.Restore()
	proxy.CatchUp(primary)
}

func TestUpstreamFromAURI(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	primary.SQL(`create role "uri user" login replication password 'p@ss/w:rd'`)
	uri := fmt.Sprintf("postgresql://uri%%20user:p%%40ss%%2Fw%%3Ard@%s/postgres?connect_timeout=10", primary.Addr())
	proxy := bed.Proxy("proxy", primary, testbed.SetAll(testbed.Settings{
		"upstream.conninfo":         uri,
		"upstream.slot":             nil,
		"upstream.application_name": nil,
	}))
	proxy.CatchUp(primary)

	got := primary.SQL(`select usename, application_name, slot_name, slot_type, temporary
		from pg_stat_replication join pg_replication_slots on active_pid = pid`)
	if want := "uri user|walproxy|walproxy|physical|f"; got != want {
		t.Errorf("the primary sees %q, want %q", got, want)
	}
}

func TestFastShutdownOfThePrimary(t *testing.T) {
	bed := parallelBed(t)
	// With no timeout, a primary that waited on the proxy would wait forever.
	primary := bed.Primary("primary", testbed.Set("wal_sender_timeout", 0))
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(bed.Tap("tap", primary)),
		testbed.Set("clients.shutdown_timeout", "500ms"))
	primary.MakeSynchronous("proxy")
	bed.Connect(proxy).Stream(proxy.CatchUp(primary).Confirmed.LSN) // and never reads
	primary.StartLoad("load", 2, 200)
	last := primary.WriteWAL(10)

	primary.Stop()

	proxy.WaitForLog("a shutdown checkpoint that some clients lack")
	stopped := proxy.WaitFor("the upstream to be gone", func(s testbed.Status) bool { return !isStreaming(s) })
	primary.Start()
	shutdownCheckpoint := primary.LSN("select checkpoint_lsn from pg_control_checkpoint()")
	if shutdownCheckpoint < last || stopped.Durable.LSN <= shutdownCheckpoint {
		t.Errorf("the proxy lacks the shutdown checkpoint at %s: %+v", shutdownCheckpoint, stopped)
	}
	primary.SQL(testbed.Insert)
}

func TestWhereANewProxyStarts(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	primary.SQL("select pg_create_physical_replication_slot('laggiest', true)")
	lagging := primary.LSN("select restart_lsn from pg_replication_slots")
	primary.SQL("select pg_copy_physical_replication_slot('laggiest', 'adopting')")
	primary.SQL("select pg_create_physical_replication_slot('unreserved'), pg_create_physical_replication_slot('told')")
	middle := primary.WriteWAL(2)
	primary.WriteWAL(2)
	current := primary.SwitchWAL()
	primary.SQL("checkpoint")

	adopted := lagging
	if bed.Version() < 15 { // which cannot tell where a slot stands
		adopted = current
	}
	for _, c := range []struct {
		slot     string
		startLSN any
		want     pglogrepl.LSN
	}{
		{"missing", nil, current},
		{"unreserved", nil, current},
		{"told", middle.String(), middle},
		{"adopting", nil, adopted},
	} {
		proxy := bed.Proxy(c.slot, primary, testbed.Set("upstream.start_lsn", c.startLSN))
		s := proxy.CatchUp(primary)
		if want := segmentStart(c.want, mb); s.Oldest.LSN != want {
			t.Errorf("with the slot %q it starts at %s, want %s", c.slot, s.Oldest, want)
		}
		bed.Connect(proxy).Stream(s.Oldest.LSN).ReadTo(s.Confirmed.LSN)
	}
}

func TestServesWithTheUpstreamDown(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary)
	standby := bed.Standby("standby", proxy, testbed.Stopped())
	primary.SQL("insert into t select generate_series(1, 1000)")
	want := primary.Digest()
	up := bed.Connect(proxy)
	systemID := up.Row("IDENTIFY_SYSTEM")[0]
	end := waitForMark(bed, proxy, primary)
	primary.Kill()
	proxy.Kill()

	proxy.Start()
	down := bed.Connect(proxy)
	if down.Row("IDENTIFY_SYSTEM")[0] != systemID || down.Row("SHOW wal_segment_size")[0] != "1MB" ||
		down.Parameters["server_version"] != up.Parameters["server_version"] {
		t.Errorf("the proxy forgot its cluster: %v", down.Parameters)
	}
	standby.Start()
	standby.WaitFor(fmt.Sprintf("select pg_last_wal_replay_lsn() >= '%s'", end))
	if got := standby.Digest(); got != want {
		t.Errorf("the standby has %s, the primary had %s", got, want)
	}
	waitForUpstreamError(bed, proxy, "refused")
	_, err := bed.TryRun("pg_basebackup", "--dbname", testbed.Conninfo(proxy), "--pgdata", bed.Path("backup"))
	requireFailure(bed, err, "upstream")

	primary.Start()
	primary.SQL(testbed.Insert)
	requireSameData(bed, primary, standby)
}
