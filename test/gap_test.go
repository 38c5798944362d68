package test

import (
	"fmt"
	"maps"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// keepsLittleWAL is for a server with smallSegments.
var keepsLittleWAL = testbed.Settings{
	"max_slot_wal_keep_size": "4MB", "max_wal_size": "4MB", "min_wal_size": "2MB", "wal_keep_size": "0",
}

func keepLittleWAL(server *testbed.Postgres) {
	maps.Copy(server.Settings, keepsLittleWAL)
	server.Reload()
}

// outrun has a primary remove all that a stopped proxy needs next, slowly enough for other proxies to keep up.
func outrun(primary *testbed.Postgres, others ...*testbed.Proxy) {
	for range 4 {
		primary.WriteWAL(2)
		end := primary.SwitchWAL()
		for _, proxy := range others {
			proxy.WaitFor("new WAL", func(s testbed.Status) bool { return s.Acknowledged.LSN >= end })
		}
		primary.SQL("checkpoint")
	}
}

func requireSlotKeepsWAL(primary *testbed.Postgres, slot string) {
	primary.WaitFor(fmt.Sprintf(
		"select active and wal_status <> 'lost' from pg_replication_slots where slot_name = '%s'", slot))
}

func TestAProxyFillsItsGapFromTheGroup(t *testing.T) {
	g := newGroup(parallelBed(t))
	bed, primary := g.Bed, g.primary
	heir := g.addStandby("heir")
	archive := bed.Mkdir("archive")
	g.startProxies(ownOptions{"p3": {testbed.Set("archive.command", "cp %p "+archive+"/%f")}})
	g.feed.Cut()
	heir.Set("primary_conninfo", testbed.Conninfo(g.p1))
	keepLittleWAL(primary)
	load := collectReceipts(bed, primary.SuperuserConninfo())

	t.Log("it stays down past max_slot_wal_keep_size")
	g.p3.Stop()
	outrun(primary, g.p1, g.p2)
	primary.WaitFor("select wal_status = 'lost' from pg_replication_slots where slot_name = 'p3'")
	load.waitForMore(20)
	g.p3.Start()
	load.waitForMore(20)
	requireFollowing(bed, primary, g.proxies...)
	g.p3.WaitForLog("filling a gap")
	requireSlotKeepsWAL(primary, "p3")
	requireReceipts(bed, load, primary)

	t.Log("it misses a promotion by hand, and the new primary has nothing left to compare")
	g.p3.Stop()
	outrun(primary, g.p1, g.p2)
	replayEverything(heir, primary)
	primary.Stop()
	heir.WaitFor(fmt.Sprintf("select pg_last_wal_replay_lsn() >= '%s'", g.p2.Status().Confirmed))
	heir.Promote()
	requireFollowing(bed, heir, g.p1, g.p2)
	keepLittleWAL(heir)
	outrun(heir, g.p1, g.p2)
	g.p3.Start()
	requireFollowing(bed, heir, g.proxies...)

	t.Log("it counts again, and its archive has every segment")
	g.p1.Kill()
	heir.SQL(testbed.Insert)
	if gaps := g.p3.ArchiveAll(heir).Gaps; len(gaps) != 0 {
		t.Errorf("the archive has gaps: %+v", gaps)
	}
	segments := finishedSegments(bed, archive)
	for i := 1; i < len(segments); i++ {
		if segmentNumber(bed, segments[i]) != segmentNumber(bed, segments[i-1])+1 {
			t.Errorf("in the archive, %s follows %s", segments[i], segments[i-1])
		}
	}
	if len(segments) < 24 {
		t.Errorf("the archive has only %q", segments)
	}
}

// segmentNumber is for the first 4 GB of WAL.
func segmentNumber(bed *testbed.Bed, name string) uint64 {
	number, err := strconv.ParseUint(name[16:], 16, 32)
	bed.Must(err)
	return number
}

func TestAGapIsADeadEndUntilTheArchiveFillsIt(t *testing.T) {
	bed := parallelBed(t)
	s3 := bed.S3("s3")
	store := bed.Link(s3, 0)
	primary := quickPrimary(bed, "primary")
	archiver := bed.Proxy("archiver", primary, testbed.ArchiveTo(s3, "main"))
	proxy := bed.Proxy("proxy", primary, testbed.ArchiveTo(store, "main"))
	standby := bed.Standby("standby", proxy)
	primary.SQL(insertRow("before"))
	proxy.CatchUp(primary)
	keepLittleWAL(primary)
	proxy.Stop()
	primary.SQL(insertRow("in the gap"))
	outrun(primary, archiver)
	archiver.ArchiveAll(primary)

	store.Cut()
	proxy.Start()
	waitForUpstreamError(bed, proxy, "is gone from the upstream.*nobody can fill the gap: the archive")
	standby.WaitForLog("walproxy cannot go on.*is gone from the upstream")
	requireRows(bed, standby, "before", 1)

	store.Restore()
	requireSameData(bed, primary, standby)
	requireSlotKeepsWAL(primary, "proxy")
	if log := proxy.Log(); !strings.Contains(log, "filling a gap") {
		t.Errorf("the proxy does not say what it did:\n%s", log)
	}
}

func TestAnInvalidatedSlotIsReplacedWhileTheWALIsThere(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	proxy := bed.Proxy("proxy", primary)
	primary.MakeSynchronous("proxy")
	proxy.Stop()
	if bed.Version() >= 18 {
		primary.Set("idle_replication_slot_timeout", "1s")
	} else {
		// Segments that wait for the archiver stay, though the slot gives them up.
		primary.Settings["archive_mode"] = "on"
		primary.Settings["archive_command"] = "false"
		primary.Restart()
		keepLittleWAL(primary)
		outrun(primary)
	}
	bed.Until("the slot to be invalidated", func() bool {
		primary.SQL("checkpoint")
		return primary.SQL("select wal_status from pg_replication_slots") == "lost"
	})
	proxy.Start()
	primary.SQL(testbed.Insert)
	requireSlotKeepsWAL(primary, "proxy")
}

func TestTheSlotOnAFormerPrimaryIsDroppedUnlessItMoves(t *testing.T) {
	bed := parallelBed(t)
	old := quickPrimary(bed, "old", keepWAL)
	heir := bed.Standby("heir", old, keepWAL)
	left := bed.Proxy("left", old, followsAnyOf(old, heir))
	moved := bed.Proxy("moved", old, followsAnyOf(old, heir))
	left.CatchUp(old)
	moved.CatchUp(old)
	heir.CatchUp(old)
	old.Stop()
	heir.Promote()
	bed.WriteFile(filepath.Join(old.DataDir, "standby.signal"), "")
	old.Settings["primary_conninfo"] = testbed.Conninfo(heir)
	old.Start()
	old.CatchUp(heir)
	old.SQL("select pg_replication_slot_advance('moved', pg_last_wal_replay_lsn())")

	heir.WriteWAL(65)
	left.WaitForLog("dropped the slot")
	if slots := old.SQL("select slot_name from pg_replication_slots"); slots != "moved" {
		t.Errorf("the former primary has the slots %q", slots)
	}
}

func TestAProxyWhoseFlushHangsIsDroppedForASpare(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.Disk("proxy", 0)
	primary := quickPrimary(bed, "primary")
	proxy := bed.Proxy("proxy", primary, testbed.On(disk))
	bed.Standby("standby", proxy, testbed.Set("hot_standby_feedback", "on"), // which is a sign of life too
		testbed.Set("wal_receiver_status_interval", "1s"))
	bed.Proxy("spare", primary)
	primary.Set("synchronous_standby_names", "FIRST 1 (proxy, spare)")
	primary.SQL("checkpoint") // backends learn from the checkpointer that they must wait
	const isSynchronous = `select count(*) = 1 from pg_stat_replication
		where application_name = 'proxy' and sync_state = 'sync'`
	primary.WaitFor(isSynchronous)

	disk.HoldFlushes()
	commit := startBlockedCommit(bed, primary)
	primary.Set("wal_sender_timeout", "3s")
	bed.Must(commit.Wait())
	requireCLI(bed, proxy, "^PROBLEM .*a flush hangs", "status")

	disk.ReleaseFlushes()
	primary.WaitFor(isSynchronous)
}
