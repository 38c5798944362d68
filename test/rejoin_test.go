package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// requireInFiles expects text in one of the files that a pattern matches.
func requireInFiles(bed *testbed.Bed, pattern, text string) {
	bed.Helper()
	paths, err := filepath.Glob(pattern)
	bed.Must(err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		bed.Must(err)
		if strings.Contains(string(content), text) {
			return
		}
	}
	bed.Fatalf("%q is in none of %q", text, paths)
}

func pointAt(bed *testbed.Bed, proxy *testbed.Proxy, hosts ...testbed.Endpoint) {
	proxy.Settings["upstream.conninfo"] = testbed.MultiHostConninfo(hosts)
	reloadBySocket(bed, proxy)
}

func TestARestoreToBeforeTheOldestWALHaltsAndIsThenFollowed(t *testing.T) {
	bed := parallelBed(t)
	archive := bed.Mkdir("archive")
	primary := quickPrimary(bed, "primary")
	proxy := bed.Proxy("proxy", primary, testbed.SetAll(testbed.Settings{
		"buffer.keep_size": "2MB", "upstream.on_lost_commits": "halt", "archive.command": "cp %p " + archive + "/%f",
	}))
	backup := bed.BaseBackup("restored", primary)
	point := primary.LSN("select pg_create_restore_point('good')")
	primary.WriteWAL(5)
	primary.SQL(insertRow("mistake"))
	proxy.ArchiveAll(primary)
	proxy.WaitFor("pruning", func(s testbed.Status) bool { return s.Oldest.LSN > point })
	primary.Stop()

	bed.WriteFile(filepath.Join(backup, "recovery.signal"), "")
	restored := bed.Primary("restored", testbed.Data(backup), keepWAL, testbed.SetAll(testbed.Settings{
		"restore_command":        "cp " + archive + "/%f %p",
		"recovery_target_name":   "good",
		"recovery_target_action": "promote",
	}))
	restored.WaitFor("select not pg_is_in_recovery()")
	pointAt(bed, proxy, restored)
	halted := waitForUpstreamError(bed, proxy, "commits held here")
	if halted.Timeline != 1 || halted.LostCommits == 0 {
		t.Fatalf("it has not halted: %+v", halted)
	}
	requireCLIFailure(bed, proxy, "resume --force", "join", "--force")

	requireCLI(bed, proxy, "accepted the loss", "resume", "--force")
	requireFollowing(bed, restored, proxy)
	requireSameData(bed, restored, bed.Standby("standby", proxy))
	requireInFiles(bed, proxy.DataDir+"/set-aside/timeline-1-*/*", "mistake")
	restored.SQL(insertRow("restored"))
	proxy.ArchiveAll(restored)
	requireInFiles(bed, archive+"/00000002*", "restored")
}

func TestJoinByForceSetsAsideOnlyALogThatCannotGoOn(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary", keepWAL)
	proxy := bed.Proxy("proxy", primary, quickAdmin(bed))
	requireCLI(bed, proxy, "", "slot", "create", "kept")
	snapshot := bed.BaseBackup("snapshot", primary)
	primary.SQL(insertRow("first history"))
	proxy.CatchUp(primary)

	t.Log("a log that can go on stays")
	requireCLIFailure(bed, proxy, "it follows its upstream", "join", "--force")
	bed.Run("psql", "-X", testbed.Conninfo(proxy)+" dbname=walproxy", "-c", "FENCE 1 4096")
	requireCLIFailure(bed, proxy, "fenced", "join", "--force")
	requireCLI(bed, proxy, "lifted", "resume")
	primary.Stop()
	requireCLIFailure(bed, proxy, "the log stays.*refused", "join", "--force")
	twin := bed.Primary("twin", testbed.Data(snapshot), keepWAL)
	pointAt(bed, proxy, primary, twin)
	waitForUpstreamError(bed, proxy, "join --force")
	requireCLIFailure(bed, proxy, "may only be down", "join", "--force")

	t.Log("another history of the same cluster")
	twin.WriteWAL(2)
	pointAt(bed, proxy, twin)
	before := waitForUpstreamError(bed, proxy, "another history.*join --force")
	requireCLIFailure(bed, proxy, "join --force", "join")
	requireCLI(bed, proxy, "set aside in .*log-1", "join", "--force")
	requireFollowing(bed, twin, proxy)
	after := proxy.Status()
	if after.Promise == 0 || after.Promise != before.Promise || len(after.Slots) != 1 || !after.Slots[0].Invalidated {
		t.Errorf("the proxy was %+v, and is %+v", before, after)
	}
	requireInFiles(bed, proxy.DataDir+"/set-aside/log-1/wal/*", "first history")

	t.Log("another cluster, with other segments, while a client streams")
	other := bed.Primary("other", testbed.OtherCluster(), testbed.Initdb("--wal-segsize=2"))
	client := bed.Standby("client", proxy)
	requireSameData(bed, twin, client)
	twin.Stop()
	pointAt(bed, proxy, other)
	waitForUpstreamError(bed, proxy, "another cluster")
	requireCLI(bed, proxy, "set aside in .*log-2", "join", "--force")
	client.WaitForLog("system identifier differs")
	client.Stop()
	requireFollowing(bed, other, proxy)
	proxy.Kill()
	proxy.Start()
	requireSameData(bed, other, bed.Standby("standby", proxy))
	if promise := proxy.Status().Promise; promise != 0 {
		t.Errorf("the other cluster has inherited the promise %d", promise)
	}
}

// The steps are those of docs/upgrading.md.
func TestPgUpgrade(t *testing.T) {
	bed := parallelBed(t)
	oldBin := bed.Tool("postgresql-14")
	newBin := bed.Tool("postgresql-18")
	archive := bed.Mkdir("archive") + "/%{system_id}"
	old := bed.Primary("old", smallSegments, testbed.Installation(oldBin))
	proxy := bed.Proxy("proxy", old,
		testbed.Set("archive.command", fmt.Sprintf("mkdir -p %s && cp %%p %[1]s/%%f", archive)))
	old.SQL("drop table t; create table t (v text)") // pg_upgrade skips tables made in single-user mode
	old.MakeSynchronous("proxy")
	old.SQL(insertRow("before the upgrade"))
	proxy.ArchiveAll(old)
	oldID := old.SQL("select system_identifier from pg_control_system()")
	old.Stop()

	data := bed.Path("new")
	bed.Run(newBin+"/initdb", "--pgdata", data, "--username=postgres", "--auth-local=trust",
		"--auth-host=scram-sha-256", "--encoding=UTF8", "--no-sync", "--no-data-checksums", "--wal-segsize=1")
	bed.Run("/usr/bin/env", "--chdir", bed.Dir, newBin+"/pg_upgrade", "--username=postgres", "--no-sync",
		"--old-bindir", oldBin, "--old-datadir", old.DataDir, "--new-datadir", data,
		"--old-port", fmt.Sprint(int(bed.ReservePort())), "--new-port", fmt.Sprint(int(bed.ReservePort())),
		"--old-options", "-c synchronous_standby_names=")
	upgraded := bed.Primary("new", testbed.Data(data), testbed.Installation(newBin), testbed.Stopped(),
		testbed.Set("port", int(old.Port)), testbed.Set("synchronous_standby_names", "proxy"))
	upgraded.Port = old.Port
	upgraded.Start()

	waitForUpstreamError(bed, proxy, "is another cluster.*join --force")
	requireCLI(bed, proxy, "set aside", "join", "--force")
	upgraded.SQL(insertRow("after the upgrade"))
	backup := bed.Path("standby")
	bed.Run(newBin+"/pg_basebackup", "--dbname", testbed.Conninfo(proxy), "--pgdata", backup, "-c", "fast", "--no-sync")
	standby := bed.Standby("standby", proxy, testbed.Data(backup), testbed.Installation(newBin))
	requireSameData(bed, upgraded, standby)
	requireRows(bed, standby, "before the upgrade", 1)

	proxy.ArchiveAll(upgraded)
	newID := upgraded.SQL("select system_identifier from pg_control_system()")
	requireInFiles(bed, bed.Path("archive", oldID, "*"), "before the upgrade")
	requireInFiles(bed, bed.Path("archive", newID, "*"), "after the upgrade")
	requireInFiles(bed, proxy.DataDir+"/set-aside/log-1/wal/*", "before the upgrade")
}

func TestJoinByForceOnANearlyFullDisk(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.SmallDisk("disk", 16)
	primary := quickPrimary(bed, "primary")
	other := bed.Primary("other", smallSegments, testbed.OtherCluster())
	proxy := bed.Proxy("proxy", primary, testbed.On(disk.Disk))
	bed.Until("a spare segment", func() bool {
		partial, _ := filepath.Glob(proxy.WALDir() + "/*.partial")
		return len(partial) >= 2
	})
	primary.Stop()
	if free, size, _ := buffer.Dir(proxy.DataDir).Space(); size <= 16*mb { // given the right to mount a file system
		bed.Must(os.WriteFile(disk.Path("ballast"), make([]byte, free-mb/4), 0o600))
	}
	pointAt(bed, proxy, other)
	requireCLI(bed, proxy, "set aside", "join", "--force")
	requireFollowing(bed, other, proxy)
}
