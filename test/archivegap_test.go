package test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// loseDiskAndSlot makes a proxy begin its next log at the primary's end.
func loseDiskAndSlot(proxy *testbed.Proxy, primary *testbed.Postgres) {
	proxy.LoseDisk()
	slot := fmt.Sprintf("from pg_replication_slots where slot_name = '%s'", proxy.Name)
	primary.WaitFor("select not active " + slot)
	primary.SQL("select pg_drop_replication_slot(slot_name) " + slot)
}

// removeOldWAL checkpoints until a primary no longer has the segment at a position.
func removeOldWAL(bed *testbed.Bed, primary *testbed.Postgres, at pglogrepl.LSN) {
	bed.Helper()
	path := filepath.Join(primary.WALDir(), primary.SegmentName(at+1))
	bed.Until("the primary to remove its old WAL", func() bool {
		primary.SQL("checkpoint")
		_, err := os.Stat(path)
		return err != nil
	})
}

func hasContinuity(want string) func(testbed.ArchiveStatus) bool {
	return func(s testbed.ArchiveStatus) bool { return s.Continuity == want && len(s.Gaps) == 0 }
}

func TestANewLogReportsTheArchivesGapUntilAPeerFillsIt(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	peer := bed.Proxy("peer", primary, quickAdmin(bed))
	peersFirst := segmentStart(primary.Barrier(), mb)
	primary.WriteWAL(2)
	dir := bed.Mkdir("archive")
	proxy := bed.Proxy("proxy", primary, testbed.SetAll(testbed.Settings{
		"group.conninfo":  testbed.Conninfo(peer),
		"archive.command": fmt.Sprintf("test ! -f %s/%%f && cp %%p %[1]s/%%f", dir),
	}))
	requireArchivedFrom := func(start pglogrepl.LSN) {
		end := proxy.ArchiveAll(primary).Archived.LSN
		peer.CatchUp(primary)
		for at := start; at < end; at += mb {
			name := primary.SegmentName(at + mb/2)
			if !bytes.Equal(readFile(bed, dir, name), readFile(bed, peer.WALDir(), name)) {
				t.Errorf("%s differs from the peer's", name)
			}
		}
	}

	t.Log("an archive that cannot be read raises no alarm")
	proxy.WaitForArchive("a verdict", hasContinuity("unknown"))
	proxy.WaitForLog("cannot know whether the archive")
	primary.WriteWAL(2)
	before := proxy.ArchiveAll(primary)
	requireArchiveMetrics(bed, proxy, "last_gap_timestamp_seconds 0", "failing 0")

	t.Log("the disk is replaced while only the peer, which is down, has the WAL")
	loseDiskAndSlot(proxy, primary)
	primary.WriteWAL(6)
	peer.CatchUp(primary)
	removeOldWAL(bed, primary, before.Archived.LSN)
	peer.Stop()
	proxy.Settings["archive.restore_command"] = "echo no route >&2; exit 2 # %p"
	proxy.Start()
	proxy.WaitForArchive("a failed search", func(s testbed.ArchiveStatus) bool {
		return s.Continuity == "unknown" && strings.HasSuffix(s.SearchError, "exit status 2: no route")
	})
	proxy.Settings["archive.restore_command"] = "cp " + dir + "/%f %p"
	proxy.Reload()
	proxy.WaitForArchive("a gap", func(s testbed.ArchiveStatus) bool {
		return len(s.Gaps) == 1 && s.Gaps[0].From == before.Archived && s.Gaps[0].State == "open"
	})
	proxy.WaitForLog(`"error".*the archive has a gap.*no longer has it`)
	requireArchiveMetrics(bed, proxy, "last_gap_timestamp_seconds 1")

	t.Log("the gap outlasts a crash, and the peer comes back")
	proxy.Kill()
	peer.Start()
	proxy.Start()
	proxy.WaitForArchive("the gap to be filled", hasContinuity("checked"))
	requireArchivedFrom(before.Began.LSN)
	requireArchiveMetrics(bed, proxy, "last_gap_timestamp_seconds 0")

	t.Log("archive.start_lsn is mistyped, and then asks for older WAL")
	proxy.Settings["archive.start_lsn"] = "FF/0"
	proxy.Reload()
	proxy.WaitForArchive("an error", func(s testbed.ArchiveStatus) bool {
		return strings.Contains(s.Error, "archive.start_lsn FF/0 is ahead of the log")
	})
	primary.WriteWAL(2)
	proxy.Settings["archive.start_lsn"] = (peersFirst + 100).String()
	proxy.Reload()
	proxy.WaitForArchive("older WAL", func(s testbed.ArchiveStatus) bool {
		return s.Began.LSN == peersFirst && len(s.Gaps) == 0
	})
	requireArchivedFrom(peersFirst)
}

func TestANewLogFillsS3FromItsOwnHistoryAlone(t *testing.T) {
	bed := parallelBed(t)
	s3 := bed.S3("s3")
	primary := quickPrimary(bed, "primary", keepWAL)
	// The twin has the primary's system id and timeline, and other WAL. It is asked first.
	twin := bed.Primary("twin", keepWAL, testbed.Data(bed.BaseBackup("twin", primary)))
	twin.WriteWAL(12)
	proxy := bed.Proxy("proxy", primary, testbed.ArchiveTo(s3, "main"),
		testbed.Set("group.conninfo", testbed.Conninfo(twin)))
	proxy.WaitForArchive("a first install", hasContinuity("first"))
	replaceDisk := func(meanwhile func()) {
		end := proxy.ArchiveAll(primary).Archived.LSN
		loseDiskAndSlot(proxy, primary)
		meanwhile()
		primary.WriteWAL(2)
		proxy.Start()
		filled := proxy.WaitForArchive("the gap to be filled", hasContinuity("checked"))
		if filled.Began.LSN != end || proxy.Status().Oldest.LSN < end+2*mb {
			t.Fatalf("the archive ended at %s: %+v", end, filled)
		}
		names := primary.SQL("select distinct on (substr(name, 9)) name from pg_ls_waldir() " +
			"where length(name) = 24 order by substr(name, 9), name desc")
		for _, name := range strings.Fields(names) {
			if name[8:] < primary.SegmentName(end + 1)[8:] || name[8:] >= primary.SegmentName(end + 2*mb + 1)[8:] {
				continue
			}
			got, _ := restoreFromArchive(bed, proxy, name)
			if !bytes.Equal(got, readFile(bed, primary.WALDir(), name)) {
				t.Errorf("%s differs from the primary's", name)
			}
		}
	}
	replaceDisk(func() {})

	t.Log("the next gap has a promotion in it")
	replaceDisk(func() {
		primary.WriteWAL(1)
		primary.Stop()
		bed.WriteFile(filepath.Join(primary.DataDir, "standby.signal"), "")
		primary.Start()
		primary.Promote()
	})
	proxy.ArchiveAll(primary)
	requireArchiveFindings(bed, proxy, "archive s3://archive/main holds")
	if report, _ := proxy.CLI("check"); strings.Contains(report, "archive lacks") {
		t.Errorf("the archive has a hole:\n%s", report)
	}
	if keys := s3.Keys("main/"); !slices.Contains(keys, "main/history/00000002.history.zst") {
		t.Errorf("no history file among %q", keys)
	}
}
