package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// movingPrimary keeps no WAL that a slot does not ask for, and is in a later
// epoch of transaction ids, where a hold without its epoch is void.
func movingPrimary(bed *testbed.Bed) *testbed.Postgres {
	primary := bed.Primary("primary", smallSegments, testbed.Stopped(),
		testbed.SetAll(testbed.Settings{"min_wal_size": "2MB", "wal_recycle": "off"}))
	bed.Run("pg_resetwal", "--epoch=3", primary.DataDir)
	primary.Start()
	return primary
}

func primarySlot(primary *testbed.Postgres, column, name string) string {
	return primary.SQL(fmt.Sprintf("select %s from pg_replication_slots where slot_name = '%s'", column, name))
}

// awaitRemoval makes sure that only the proxy still has the WAL at a position.
func awaitRemoval(bed *testbed.Bed, primary *testbed.Postgres, at pglogrepl.LSN) {
	bed.Helper()
	name := primary.SegmentName(at)
	bed.Until("the primary to remove "+name, func() bool {
		primary.SQL("checkpoint")
		return !slices.Contains(finishedSegments(bed, primary.WALDir()), name)
	})
}

// The steps are those of docs/moving.md.
func TestMoveALaggingStandbyInAndOut(t *testing.T) {
	bed := parallelBed(t)
	primary := movingPrimary(bed)
	primary.SQL(`select pg_create_physical_replication_slot('standby', true),
		pg_create_physical_replication_slot('unused')`)
	standby := bed.Standby("standby", primary, testbed.Set("primary_slot_name", "standby"),
		testbed.Set("hot_standby_feedback", "on"))
	load := primary.StartLoad("load", 1, 50)
	primary.WaitFor("select xmin is not null from pg_replication_slots where slot_name = 'standby'")
	fallBehind := func() (to pglogrepl.LSN) {
		to = standby.LSN("select pg_last_wal_replay_lsn()")
		standby.Stop()
		primary.WriteWAL(4)
		return to
	}

	// In.
	behind := fallBehind()
	restart := primarySlot(primary, "restart_lsn", "standby")
	xmin := primarySlot(primary, "xmin", "standby")
	primary.SQL("select pg_copy_physical_replication_slot('standby', 'proxy')")
	proxy := bed.Proxy("proxy", primary, testbed.Set("upstream.start_lsn", restart))
	primary.WaitFor("select xmin is null from pg_replication_slots where slot_name = 'proxy'")
	for range 2 {
		outcome := requireCLI(bed, proxy, `^standby +`+restart+` +\d+ +- +imported$`, "slot", "import")
		requireMatch(bed, outcome, `^proxy .* skipped: the proxy's own\n(.*\n)unused +- +- +- +imported`)
	}
	primary.WaitFor(fmt.Sprintf("select xmin = '%s' from pg_replication_slots where slot_name = 'proxy'", xmin))
	primary.SQL("select pg_drop_replication_slot('standby')")
	proxy.Kill()
	proxy.Settings["buffer.keep_size"] = 0
	proxy.Start()
	primary.MakeSynchronous("proxy")
	awaitRemoval(bed, primary, behind)
	slot := proxy.Status().Slot("standby")
	if slot.Restart.String() != restart || primarySlot(primary, "xmin", "proxy") != xmin {
		t.Fatalf("want the slot at %s and xmin %s, and have %+v and %s",
			restart, xmin, slot, primarySlot(primary, "xmin", "proxy"))
	}
	standby.Settings["primary_conninfo"] = testbed.Conninfo(proxy)
	standby.Start()
	standby.CatchUp(primary)

	// Out, with the standby behind what the primary has.
	awaitRemoval(bed, primary, fallBehind()+mb)
	primary.SQL("select pg_copy_physical_replication_slot('proxy', 'standby')")
	if primarySlot(primary, "xmin", "standby") == "" {
		t.Error("the standby's new slot does not hold back vacuum")
	}
	standby.Start()
	standby.WaitFor(fmt.Sprintf("select pg_last_wal_replay_lsn() >= '%s'",
		primarySlot(primary, "restart_lsn", "standby")))
	standby.Set("primary_conninfo", testbed.Conninfo(primary))
	primary.MakeSynchronous("standby")
	requireCLI(bed, proxy, "slot standby is gone", "slot", "drop", "standby")
	proxy.Stop()
	primary.WaitFor("select not active from pg_replication_slots where slot_name = 'proxy'")
	primary.SQL("select pg_drop_replication_slot('proxy')")
	primary.SQL(testbed.Insert)
	if !load.Running() {
		t.Fatal("the load failed during the move")
	}
	load.Kill()
	primary.WaitFor("select count(*) = 0 from pg_stat_activity where application_name = 'pgbench'")
	requireSameData(bed, primary, standby)
}

func TestMoveOutWithAStandbyThatIsDown(t *testing.T) {
	bed := parallelBed(t)
	primary := movingPrimary(bed)
	proxy := bed.Proxy("proxy", primary, testbed.Set("buffer.keep_size", 0))
	requireCLI(bed, proxy, "keeps WAL", "slot", "create", "standby")
	standby := bed.Standby("standby", proxy, testbed.Set("primary_slot_name", "standby"))
	standby.Stop()
	needed := primary.WriteWAL(2)
	primary.SQL(testbed.Insert)
	primary.WriteWAL(2)
	awaitRemoval(bed, primary, needed)

	primary.SQL("select pg_copy_physical_replication_slot('proxy', 'standby')")
	primary.SwitchWAL()
	last := primarySlot(primary, "pg_walfile_name(restart_lsn)", "standby")
	bed.Until(last, func() bool { return slices.Contains(finishedSegments(bed, proxy.WALDir()), last) })
	proxy.Stop()
	saved := bed.Mkdir("saved")
	bed.Run("/bin/sh", "-c", `find "$0" -type f ! -name '*.partial' -exec cp -t "$1" {} +`, proxy.WALDir(), saved)
	bed.Must(os.RemoveAll(proxy.DataDir))
	standby.Settings["primary_conninfo"] = testbed.Conninfo(primary)
	standby.Settings["restore_command"] = "cp " + filepath.Join(saved, "%f") + " %p"
	standby.Start()
	requireSameData(bed, primary, standby)
}

func TestSlotSubcommands(t *testing.T) {
	bed := parallelBed(t)
	primary := movingPrimary(bed)
	primary.SQL("select pg_create_physical_replication_slot('old', true)")
	primary.WriteWAL(2)
	primary.SQL("checkpoint; select pg_create_physical_replication_slot('recent', true)")
	proxy := bed.Proxy("proxy", primary, testbed.Set("buffer.keep_size", 0), testbed.Set("slots.max", 3))
	slotNames := func() (names []string) {
		var slots []testbed.SlotStatus
		bed.Must(json.Unmarshal([]byte(requireCLI(bed, proxy, "", "slot", "list", "--json")), &slots))
		for _, slot := range slots {
			names = append(names, slot.Name)
		}
		return names
	}

	// One slot that cannot be imported does not stop the rest.
	requireCLIFailure(bed, proxy,
		`(?s)slot "old" needs WAL from 0/.*catch up.*pg_copy_physical_replication_slot\('old', 'proxy'\)`,
		"slot", "import")
	if names := slotNames(); !slices.Equal(names, []string{"recent"}) {
		t.Fatalf("imported %q", names)
	}
	hba := filepath.Join(primary.DataDir, "pg_hba.conf")
	bed.WriteFile(hba, "host all all all reject\n"+string(readFile(bed, "", hba)))
	primary.Reload()
	requireCLIFailure(bed, proxy, "(?s)rejects.*Give --conninfo", "slot", "import")
	requireCLI(bed, proxy, `OUTCOME\nrecent .* imported\z`, "slot", "import", "recent",
		"--conninfo", primary.SuperuserConninfo())
	other := bed.Primary("other", testbed.OtherCluster())

	middle := primary.WriteWAL(2)
	primary.WriteWAL(1)
	proxy.CatchUp(primary)
	requireCLI(bed, proxy, "from "+middle.String(), "slot", "create", "made", middle.String())
	requireCLI(bed, proxy, "keeps WAL", "slot", "create", "busy")
	tail := proxy.Status().Confirmed.LSN
	bed.Connect(proxy).StreamWith(tail, fmt.Sprint("START_REPLICATION SLOT busy ", tail))
	for command, complaint := range map[string]string{
		"create made":       "already exists",
		"create Bad-Name":   "invalid character",
		"create fourth":     "slots.max",
		"create s 0/1":      "needs WAL from 0/1",
		"advance made 0/1":  "minimum is " + middle.String(),
		"advance made soon": "not a position",
		"advance made 0/0":  "not a position",
		"advance missing":   "does not exist",
		"advance busy":      "is active",
		"drop busy":         "is active",
		"remove made":       "unknown command",
	} {
		requireCLIFailure(bed, proxy, complaint, append([]string{"slot"}, strings.Fields(command)...)...)
	}
	requireCLIFailure(bed, proxy, "no physical slot", "slot", "import", "missing",
		"--conninfo", primary.SuperuserConninfo())
	requireCLIFailure(bed, proxy, "another cluster", "slot", "import", "--conninfo", other.SuperuserConninfo())

	// Advancing stops at confirmed WAL, and lets retention go on to the next slot.
	requireCLI(bed, proxy, "slot recent keeps WAL from 0/", "slot", "advance", "recent", "FF/0")
	proxy.WaitFor("retention to reach the slot", func(s testbed.Status) bool {
		return s.Oldest.LSN == segmentStart(middle, mb)
	})
	requireCLI(bed, proxy, `^made +idle for \S+ +`+middle.String()+` +1(\.\d)?MB `, "slot", "list")
	requireCLI(bed, proxy, "is gone", "slot", "drop", "made")
	proxy.Kill()
	proxy.Start()
	names := slotNames()
	if !slices.Equal(names, []string{"busy", "recent"}) || proxy.Status().Slot("recent").Restart.LSN < tail {
		t.Errorf("after a crash, the slots are %+v", proxy.Status().Slots)
	}
}
