package test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestArchiveCommandKeepsOrderThroughFailures(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.Set("buffer.keep_size", 0),
		testbed.Set("archive.command", "echo no space >&2; exit 1 # hunter2"))
	first := primary.SegmentName(primary.Barrier())
	primary.WriteWAL(3)
	proxy.WaitForArchive("retries", func(s testbed.ArchiveStatus) bool {
		return s.Failures > 1 && s.LagBytes >= 3*mb &&
			s.Error == first+": archive.command failed: exit status 1: no space"
	})
	proxy.WaitForLog("no space")

	t.Log("a reload mends the command; no file is offered twice, even after a crash")
	dir := bed.Mkdir("archive")
	proxy.Settings["archive.command"] = fmt.Sprintf("echo %%f >> %s && cp %%p %s/%%f", bed.Path("order"), dir)
	proxy.Reload()
	proxy.ArchiveAll(primary)
	proxy.Kill()
	proxy.Start()
	primary.SQL(testbed.Insert)
	primary.Stop()
	bed.WriteFile(filepath.Join(primary.DataDir, "standby.signal"), "")
	primary.Start()
	primary.Promote()
	primary.WriteWAL(1)
	proxy.ArchiveAll(primary)

	order := strings.Fields(string(readFile(bed, bed.Dir, "order")))
	history := slices.Index(order, "00000002.history")
	if history < 0 || order[0] != first || !strings.HasSuffix(order[history+1], ".partial") {
		t.Fatalf("the command got %q", order)
	}
	segments := slices.Delete(slices.Clone(order), history, history+2)
	for i, name := range segments {
		if i > 0 && name[8:] <= segments[i-1][8:] {
			t.Errorf("the command got %q", order)
		}
		if !bytes.Equal(readFile(bed, dir, name), readFile(bed, primary.WALDir(), name)) {
			t.Errorf("%s differs from the primary's", name)
		}
	}
	if want := segmentStart(primary.Flushed(), mb) / mb; fmt.Sprintf("%016X", int(want)-len(segments)) != first[8:] {
		t.Errorf("segments are missing from %q", order)
	}
	if strings.Contains(proxy.Log(), "hunter2") {
		t.Error("the command's text is in the log")
	}
}

const pgBackRestConfig = `[global]
repo1-path=%s
lock-path=%s
spool-path=%s
log-level-file=off
compress-type=none
start-fast=y
repo1-cipher-type=aes-256-cbc
repo1-cipher-pass=not much of a secret
`

// newestPostgreSQLFor returns a version that a pgBackRest knows: the one that comes with it in Debian 12 (2.45),
// Ubuntu 24.04 (2.50) and Debian 13 (2.55).
func newestPostgreSQLFor(bed *testbed.Bed, pgBackRest string) int {
	bed.Helper()
	var minor int
	_, err := fmt.Sscanf(bed.Run(pgBackRest, "version"), "pgBackRest 2.%d", &minor)
	bed.Must(err)
	switch {
	case minor < 50:
		return 15
	case minor < 55:
		return 16
	}
	return 17
}

func TestPgBackRestRestoresWhatTheProxyArchived(t *testing.T) {
	bed := parallelBed(t)
	program := filepath.Join(bed.Tool("pgbackrest"), "pgbackrest")
	if newest := newestPostgreSQLFor(bed, program); bed.Version() > newest {
		// A process has one version, so this takes another.
		again := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=10m")
		older := bed.Tool(fmt.Sprint("postgresql-", newest))
		again.Env = append(os.Environ(), "PGBIN="+older, "WALPROXY="+bed.Walproxy())
		if output, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	primary := bed.Primary("primary", smallSegments, testbed.SetAll(testbed.Settings{
		"archive_mode":    "on",
		"archive_command": "true # pgbackrest, through walproxy",
	}))
	conf := bed.WriteFile("pgbackrest.conf",
		fmt.Sprintf(pgBackRestConfig, bed.Mkdir("repo"), bed.Mkdir("lock"), bed.Mkdir("spool")))
	common := []string{"--config=" + conf, "--stanza=main"}
	server := []string{
		"--pg1-path=" + primary.DataDir,
		fmt.Sprint("--pg1-port=", primary.Port),
		"--pg1-socket-path=" + bed.Dir,
		"--pg1-user=postgres",
	}
	line := program + " " + strings.Join(common, " ")
	bed.Run(program, slices.Concat(common, server, []string{"stanza-create"})...)
	bed.Mkdir("pg")
	bed.Mkdir("pg/global")
	bed.CopyDir(filepath.Join(primary.DataDir, "global", "pg_control"), bed.Path("pg", "global", "pg_control"))
	proxy := bed.Proxy("proxy", primary, handoverAdmin, testbed.SetAll(testbed.Settings{
		"archive.command":         line + " archive-push %p",
		"archive.restore_command": line + " --pg1-path=" + bed.Path("pg") + " archive-get %f %p",
		"buffer.keep_size":        0,
		"buffer.memory":           "1MB",
	}))
	primary.MakeSynchronous("proxy")

	primary.SQL("insert into t values ('a')")
	bed.Run(program, slices.Concat(common, server, []string{"backup"})...)
	primary.SQL(`insert into t values ('b'); commit;
		select pg_create_restore_point('goal'); insert into t values ('c')`)
	if s := proxy.ArchiveAll(primary); s.Failures > 0 {
		t.Errorf("pgBackRest refused a file: %+v", s)
	}
	dir := bed.Mkdir("restored")
	// Without --cmd, restore_command would go around the script that sets up an unpacked pgBackRest's libraries.
	bed.Run(program, append(common, "--cmd="+program, "--pg1-path="+dir, "--type=name", "--target=goal", "restore")...)
	requireRecoveredRows(bed, dir, nil, "a b")

	t.Log("a segment that pgBackRest lacks is no failure")
	requireFailure(bed, bed.Connect(proxy).Ask("START_REPLICATION 0/0").Error, "already been removed")

	t.Log("the primary is lost; a restored standby gets old WAL through the proxy, and the last commits too")
	primary.WriteWAL(2)
	archived := proxy.ArchiveAll(primary).Archived.LSN
	proxy.WaitFor("archived WAL to leave the disk", func(s testbed.Status) bool { return s.Oldest.LSN >= archived-mb })
	commitTwentyAndDie(primary)
	dir = bed.Mkdir("standby")
	bed.Run(program, append(common, "--pg1-path="+dir, "--type=standby", "--recovery-option=restore_command=false",
		"restore")...)
	standby := bed.Standby("standby", proxy, testbed.Data(dir), testbed.Set("synchronous_standby_names", "proxy"))
	proxy.Settings["upstream.conninfo"] = testbed.MultiHostConninfo([]testbed.Endpoint{primary, standby})
	proxy.Reload()
	mustHandOver(bed, standby, proxy)
	standby.Promote()
	requireRows(bed, standby, "c", 1)
	requireRows(bed, standby, "last", 20)
	if s := proxy.Archive(); s.ServedBytes < 2*mb || s.ReadFailures > 0 {
		t.Errorf("the archive was read thus: %+v", s)
	}
}
