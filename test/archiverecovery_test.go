package test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestPointInTimeRecoveryAcrossPromotions(t *testing.T) {
	bed := parallelBed(t)
	s3 := bed.S3("s3")
	primary := bed.Primary("primary", keepWAL, smallSegments, slowDisk(bed))
	heir := bed.Standby("heir", primary, keepWAL)
	last := bed.Standby("last", heir)
	link := bed.Link(primary, 0)
	proxy := bed.Proxy("proxy", link, testbed.ArchiveTo(s3, "main"), testbed.WithTap(bed.Tap("tap", primary)),
		testbed.Set("upstream.conninfo", testbed.MultiHostConninfo([]testbed.Endpoint{last, heir, link})))
	backup := bed.BaseBackup("backup", primary, testbed.Args("--wal-method=none"))
	insert := func(server *testbed.Postgres, value string) {
		server.SQL(fmt.Sprintf("insert into t values ('%s'); commit; select pg_create_restore_point('after %[1]s')",
			value))
	}
	// This file has nothing but the archive, and none of the proxy's secrets.
	reader := bed.Daemon("reader", "run", testbed.ArchiveTo(s3, "main"), testbed.Stopped())
	recoverTo := func(value, timeline, want string) {
		bed.CopyDir(backup, bed.Path("to-"+value))
		requireRecoveredRows(bed, bed.Path("to-"+value), testbed.Settings{
			"restore_command":          bed.Walproxy() + " restore %f %p --config " + reader.ConfigPath,
			"recovery_target_name":     "after " + value,
			"recovery_target_timeline": timeline,
		}, want)
	}
	insert(primary, "a")
	primary.SwitchWAL()
	insert(primary, "b")
	insert(primary, "c")
	heir.CatchUp(primary)
	requireEarlyBytes(bed, primary, proxy)
	heir.Stop()

	t.Log("the primary dies while the proxy holds a tail that fills the segment")
	link.Stall()
	proxy.WaitFor("a held tail", func(s testbed.Status) bool {
		if s.Received.LSN < s.Confirmed.LSN+2*mb {
			primary.SQL("select pg_logical_emit_message(true, 'held', repeat('held tail', 20000))")
		}
		return s.Durable.LSN > s.Confirmed.LSN+mb
	})
	primary.Kill()
	link.Cut()
	heir.Start()
	heir.Promote()
	heir.SQL("delete from t where length(v) > 1")
	bed.Until("the last part", func() bool {
		return slices.ContainsFunc(s3.Keys("main/"), func(key string) bool {
			return strings.HasSuffix(key, ".partial.zst")
		})
	})
	history, _ := restoreFromArchive(bed, proxy, "00000002.history")
	if !bytes.Equal(history, readFile(bed, heir.WALDir(), "00000002.history")) {
		t.Fatalf("the restored history file is %q", history)
	}
	fork, err := pglogrepl.ParseLSN(strings.Fields(string(history))[1])
	bed.Must(err)
	name := "00000001" + heir.SegmentName(fork)[8:]
	want := readFile(bed, heir.WALDir(), name)
	clear(want[fork%mb:])
	if got, _ := restoreFromArchive(bed, proxy, name+".partial"); !bytes.Equal(got, want) {
		t.Errorf("%s.partial is not timeline 1 up to %s, and then zeros", name, fork)
	}
	if slices.Contains(s3.Keys("main/"), archivedKey(name)) {
		t.Errorf("the held tail was archived in %s", name)
	}
	recoverTo("b", "1", "a b")

	t.Log("the next promotion leaves archived WAL behind")
	insert(heir, "d")
	heir.SwitchWAL()
	last.CatchUp(heir)
	last.Stop()
	insert(heir, "lost")
	heir.WriteWAL(2)
	proxy.ArchiveAll(heir)
	heir.Kill()
	last.Start()
	last.Promote()
	insert(last, "e")
	insert(last, "f")
	proxy.WaitFor("timeline 3", func(s testbed.Status) bool { return s.Timeline == 3 })
	if s := proxy.ArchiveAll(last); s.Failures > 0 || len(s.Gaps) > 0 {
		t.Errorf("archiving had trouble: %+v", s)
	}
	recoverTo("e", "latest", "a b c d e")
}

// commitTwentyAndDie leaves commits that returned in a segment that no archive has.
func commitTwentyAndDie(primary *testbed.Postgres) {
	primary.SQL(strings.Repeat("begin; "+insertRow("last")+"; commit; ", 20))
	primary.Kill()
}

// The steps are those of "Recovery to the last commit" in docs/archive.md.
func TestRecoveryToTheLastCommitWithNoStandby(t *testing.T) {
	bed := parallelBed(t)
	s3 := bed.S3("s3")
	g := newGroup(bed)
	own := []testbed.Option{testbed.ArchiveTo(s3, "main"), testbed.Set("buffer.keep_size", 0)}
	g.startProxies(ownOptions{"p1": own, "p2": own, "p3": own})
	backup := bed.BaseBackup("restored", g.primary, testbed.Args("--wal-method=none"))
	g.primary.SQL(insertRow("archived"))
	g.primary.WriteWAL(3)
	archived := g.p1.ArchiveAll(g.primary).Archived.LSN
	g.p1.WaitFor("archived WAL to leave the disk", func(s testbed.Status) bool { return s.Oldest.LSN >= archived-mb })

	t.Log("the proxy that the restored server will stream from misses the last commits")
	g.p1.Stop()
	commitTwentyAndDie(g.primary)
	g.p1.Start()

	restored := bed.Standby("restored", g.p1, testbed.Data(backup),
		testbed.Set("synchronous_standby_names", anyTwoOfThree))
	for _, proxy := range g.proxies {
		proxy.Settings["upstream.conninfo"] = testbed.MultiHostConninfo([]testbed.Endpoint{g.primary, restored})
		proxy.Reload()
	}
	requireRows(bed, restored, "last", 0)
	g.handOver(restored)
	restored.Promote()
	requireRows(bed, restored, "archived", 1)
	requireRows(bed, restored, "last", 20)
	requireFollowing(bed, restored, g.proxies...)
	restored.SQL(insertRow("new"))
	if s := g.p1.ArchiveAll(restored); len(s.Gaps) > 0 || s.ServedBytes == 0 {
		t.Errorf("the archive served nothing, or has a gap: %+v", s)
	}
}
