//go:build release

// These tests build the release from git's history, so they have a target of their own: make test-release.

package test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var updateLists = flag.Bool("update", false, "write the lists in "+surfaceDir+" from the released binary")

func TestReleaseMatchesItsLists(t *testing.T) {
	bed := parallelBed(t)
	shown := surfaceOf(bed, bed.ReleasedWalproxy())
	for _, list := range surfaceLists {
		lines := slices.Sorted(slices.Values(shown[list]))
		if *updateLists {
			bed.Must(os.WriteFile(filepath.Join(surfaceDir, list), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
		}
		listed := releasedList(bed, list)
		for _, line := range slices.Concat(lines, listed) {
			if !slices.Contains(lines, line) || !slices.Contains(listed, line) {
				t.Errorf("%s/%s and the release disagree on: %s", surfaceDir, list, line)
			}
		}
	}
}

// inBothDirections runs a test with the two binaries in each order.
func inBothDirections(t *testing.T, test func(bed *testbed.Bed, one, other string)) {
	t.Parallel()
	t.Run("old with new", func(t *testing.T) {
		bed := parallelBed(t)
		test(bed, bed.ReleasedWalproxy(), bed.Walproxy())
	})
	t.Run("new with old", func(t *testing.T) {
		bed := parallelBed(t)
		test(bed, bed.Walproxy(), bed.ReleasedWalproxy())
	})
}

// sendUnflushedCommit leaves a commit stuck in the primary's flush, and returns once each proxy
// has it as early bytes. It returns the position that the primary has flushed, and its segment.
func sendUnflushedCommit(
	bed *testbed.Bed, primary *testbed.Postgres, disk *testbed.Disk, proxies ...*testbed.Proxy,
) (flushed pglogrepl.LSN, segment string) {
	bed.Helper()
	pauseBackgroundWriter(bed, primary)
	freezeBackend(bed, primary, "walwriter") // or its flush might be the one held
	primary.SQL(testbed.Insert)
	for _, proxy := range proxies {
		flushed = proxy.CatchUp(primary).Confirmed.LSN
	}
	segment = primary.SegmentName(flushed)

	disk.HoldFlushes()
	primary.GoSQL(fmt.Sprintf("insert into t values ('%s')", unflushedRow))
	for _, proxy := range proxies {
		proxy.WaitFor("the early commit", func(s testbed.Status) bool {
			return s.Durable.LSN > flushed && strings.Contains(bed.Run("pg_waldump",
				"--path", primary.WALDir(), "--start", flushed.String(), "--end", s.Durable.String()), "COMMIT")
		})
	}
	return flushed, segment
}

// Every link joins two versions: the tap feeds near and beside, and near feeds plain and packed.
func TestReleaseSharesTheEarlyStream(t *testing.T) {
	inBothDirections(t, func(bed *testbed.Bed, one, other string) {
		disk := bed.Disk("primary", 0)
		primary := bed.Primary("primary", keepWAL, testbed.On(disk))
		tap := bed.Tap("tap", primary, testbed.Binary(one))
		packedTap := bed.Link(tap, 0)
		near := bed.Proxy("near", primary, testbed.Binary(other), testbed.WithTap(tap),
			testbed.Set("synchronous_standby_names", "2 (plain, packed)"))
		beside := bed.Proxy("beside", primary, testbed.Binary(other), testbed.WithTap(packedTap), compressed)
		packedLink := bed.Link(near, 0)
		plain := bed.Proxy("plain", near, testbed.Binary(one))
		packed := bed.Proxy("packed", packedLink, testbed.Binary(one), compressed)
		proxies := []*testbed.Proxy{near, beside, plain, packed}
		standby := bed.Standby("standby", packed)
		primary.MakeSynchronous("near")
		near.WaitFor("the tap", isTapping)
		beside.WaitFor("the tap", isTapping)

		start := packed.CatchUp(primary).Confirmed.LSN
		connections := packedLink.Connections()
		before := map[*testbed.Link]int64{
			packedTap:  packedTap.BytesFromTarget(),
			packedLink: packedLink.BytesFromTarget(),
		}
		for range 10 {
			primary.SQL("insert into t select repeat('x', 1000) from generate_series(1, 100)")
		}
		wal := int64(packed.CatchUp(primary).Confirmed.LSN - start)
		for link, earlier := range before {
			if crossed := link.BytesFromTarget() - earlier; crossed > wal/4 {
				bed.Errorf("%d compressed bytes crossed for %d of WAL", crossed, wal)
			}
		}

		flushed, segment := sendUnflushedCommit(bed, primary, disk, proxies...)
		primary.Kill()
		eraseUnflushed(bed, primary, segment, flushed)
		disk.ReleaseFlushes()
		primary.Start()
		primary.SQL("insert into t select 'from the second life' from generate_series(1, 100)")
		requireSameData(bed, primary, standby)
		for _, proxy := range proxies {
			if s := proxy.CatchUp(primary); s.RetractedBytes == 0 {
				bed.Errorf("%s retracted nothing: %+v", proxy.Name, s)
			}
			requireSameSegments(bed, primary, proxy.WALDir())
		}
		// Reconnecting would hide a message that one side cannot read.
		if count := packedLink.Connections(); count != connections {
			bed.Errorf("packed connected %d more times", count-connections)
		}
		plain.WaitForLog("the upstream proxy retracted it")
		packed.WaitForLog("the upstream proxy retracted it")
	})
}

func TestReleaseIsUpgradedUnderLoad(t *testing.T) {
	bed := parallelBed(t)
	old := testbed.Binary(bed.ReleasedWalproxy())
	primary := bed.Primary("primary", keepWAL, smallSegments)
	tap := bed.Tap("tap", primary, old)
	near := bed.Proxy("near", primary, old, testbed.WithTap(tap), testbed.Set("synchronous_standby_names", "far"))
	far := bed.Proxy("far", near, old, compressed)
	standby := bed.Standby("standby", far)
	primary.MakeSynchronous("near")

	load := collectReceipts(bed, primary.SuperuserConninfo())
	for _, daemon := range []*testbed.Daemon{near.Daemon, tap.Daemon, far.Daemon} {
		load.waitForMore(100)
		daemon.SetBinary(bed.Walproxy())
		daemon.Restart()
		near.WaitFor("the tap", isTapping)
	}
	load.waitForMore(100)
	load.stop()
	load.clients.Wait()
	replayEverything(standby, primary)
	if missing := load.missingFrom(standby.SuperuserConninfo()); missing != "0" {
		t.Errorf("%s of the %d commits that returned are missing", missing, load.total())
	}
	requireSameSegments(bed, primary, near.WALDir(), far.WALDir())
}

// The commands are of one version. The proxy that alone holds the last commit is of the other.
func TestReleaseSharesAHandover(t *testing.T) {
	inBothDirections(t, func(bed *testbed.Bed, commands, other string) {
		disk := bed.Disk("primary", 0)
		primary := bed.Primary("primary", testbed.On(disk))
		heir := bed.Standby("heir", primary, keepWAL)
		ahead := bed.Proxy("ahead", primary, testbed.Binary(other), handoverAdmin, followsAnyOf(primary, heir),
			testbed.WithTap(bed.Tap("tap", primary, testbed.Binary(commands))))
		behind := bed.Proxy("behind", primary, testbed.Binary(commands), handoverAdmin, followsAnyOf(primary, heir))
		standby := bed.Standby("standby", ahead)
		primary.MakeSynchronous("ahead")
		handover := handoverArgv(heir, []testbed.Endpoint{behind, ahead})

		bed.Run(commands, "slot", "create", "made", "--config", ahead.ConfigPath)
		report := bed.Run(commands, "status", "--proxy", testbed.Conninfo(ahead))
		if !strings.Contains(report, "made") || !strings.Contains(report, "streaming") {
			bed.Errorf("the status lacks the slot or the upstream:\n%s", report)
		}
		bed.Run(commands, handover...)
		requireFenced(bed, true, ahead, behind)
		for _, proxy := range []*testbed.Proxy{ahead, behind} {
			bed.Run(commands, "resume", "--proxy", testbed.Conninfo(proxy))
			proxy.WaitFor("the primary", isStreaming)
		}

		ahead.WaitFor("the tap", isTapping)
		sendUnflushedCommit(bed, primary, disk, ahead)
		primary.Kill()
		bed.Run(commands, handover...)
		requireFenced(bed, true, ahead, behind)
		heir.Promote()
		if rows := heir.SQL(fmt.Sprintf("select count(*) from t where v = '%s'", unflushedRow)); rows != "1" {
			bed.Errorf("the heir has %s copies of the last commit's row", rows)
		}
		for _, proxy := range []*testbed.Proxy{ahead, behind} {
			if s := proxy.CatchUp(heir); s.Timeline != 2 || s.LostCommits != 0 {
				bed.Errorf("want timeline 2 and nothing lost on %s: %+v", proxy.Name, s)
			}
		}
		requireSameData(bed, heir, standby)
	})
}

// storedState is what a proxy with no upstream can know only from its data_dir.
func storedState(bed *testbed.Bed, proxy *testbed.Proxy) map[string]string {
	bed.Helper()
	state := consoleRows(bed, proxy, "SHOW FENCE")[0]
	delete(state, "instance")
	digest := fmt.Sprintf("DIGEST %s %s", state["oldest_lsn"], state["received_lsn"])
	maps.Copy(state, consoleRows(bed, proxy, digest)[0])
	for _, slot := range consoleRows(bed, proxy, "SHOW SLOTS") {
		for _, column := range []string{"restart_lsn", "xmin", "catalog_xmin", "invalidated"} {
			state["slot "+slot["name"]+" "+column] = slot[column]
		}
	}
	client := bed.Connect(proxy)
	defer client.Close()
	for _, command := range []string{"IDENTIFY_SYSTEM", "TIMELINE_HISTORY 2", "SHOW wal_segment_size"} {
		state[command] = strings.Join(client.Row("%s", command), " ")
	}
	state["server_version"] = client.Parameters["server_version"]

	oldest := proxy.Status().Oldest.LSN
	sum := sha256.New()
	stream := client.StreamWith(oldest, fmt.Sprintf("START_REPLICATION %s TIMELINE 1", oldest))
	stream.Sink = sum
	stream.ReadToCopyDone()
	state["the first timeline"] = fmt.Sprintf("%x up to %s", sum.Sum(nil), stream.Next)

	var status struct {
		Losses []struct {
			From    string `json:"from_lsn"`
			To      string `json:"to_lsn"`
			Commits int
		}
		Damage   []string
		Upstream struct{ State string }
	}
	body, err := proxy.Get("/status")
	bed.Must(err)
	bed.Must(json.Unmarshal([]byte(body), &status))
	state["status"] = fmt.Sprintf("%+v", status)
	return state
}

func TestReleaseLeavesADataDirThatOpensWhole(t *testing.T) {
	bed := parallelBed(t)
	primary, proxy := proxyAfterLossyPromotion(bed, testbed.Binary(bed.ReleasedWalproxy()))
	oldest := proxy.Status().Oldest.LSN
	consoleRows(bed, proxy, fmt.Sprintf("IMPORT SLOT holding %s 700 600", oldest))
	consoleRows(bed, proxy, "CREATE SLOT standby")
	standby := bed.Standby("standby", proxy, testbed.Set("primary_slot_name", "standby"), testbed.Stopped())
	primary.WriteWAL(3)
	primary.SQL(testbed.Insert)
	waitForMark(bed, proxy, primary)
	consoleRows(bed, proxy, "FENCE 2")
	primary.Stop()
	proxy.Restart()
	want := storedState(bed, proxy)
	proxy.Kill()

	proxy.SetBinary(bed.Walproxy())
	proxy.Start()
	requireFenced(bed, true, proxy)
	got := storedState(bed, proxy)
	for key := range want {
		if got[key] != want[key] {
			t.Errorf("%s was %q, and is %q", key, want[key], got[key])
		}
	}

	primary.Start()
	_, err := proxy.CLI("resume")
	bed.Must(err)
	standby.Start()
	primary.SQL(testbed.Insert)
	requireSameData(bed, primary, standby)
	requireSameSegments(bed, primary, proxy.WALDir())
}

func TestReleaseSharesAnArchive(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	old := testbed.Binary(bed.ReleasedWalproxy())
	proxy := bed.Proxy("proxy", primary, old, testbed.ArchiveTo(bed.S3("s3"), "main"),
		testbed.Set("buffer.keep_size", 0), testbed.Set("buffer.memory", "1MB"))
	standby := bed.Standby("standby", proxy, testbed.Stopped())
	written := primary.SwitchWAL()
	byOld := primary.SegmentName(written)
	primary.SQL(testbed.Insert)
	primary.WriteWAL(4)
	archived := proxy.ArchiveAll(primary).Archived.LSN
	proxy.WaitFor("old WAL to leave the disk", func(s testbed.Status) bool { return s.Oldest.LSN > written+mb })

	proxy.SetBinary(bed.Walproxy())
	proxy.Restart()
	standby.Start()
	requireSameData(bed, primary, standby)
	if s := proxy.Archive(); s.ServedBytes == 0 || s.Archived.LSN < archived || s.Files > 0 {
		t.Errorf("want the archive to be read, and nothing to be sent again: %+v", s)
	}
	byNew := primary.SegmentName(primary.Barrier())
	if s := proxy.ArchiveAll(primary); s.Failures > 0 || len(s.Gaps) > 0 {
		t.Errorf("archiving did not go on cleanly: %+v", s)
	}

	for binary, segment := range map[string]string{bed.Walproxy(): byOld, bed.ReleasedWalproxy(): byNew} {
		bed.Run(binary, "restore", segment, bed.Path(segment), "--config", proxy.ConfigPath)
		if !bytes.Equal(readFile(bed, bed.Dir, segment), readFile(bed, primary.WALDir(), segment)) {
			t.Errorf("%s restores %s with other bytes than the primary's", binary, segment)
		}
	}
}
