package test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func slowBackup(bed *testbed.Bed) string {
	if bed.Version() < 15 {
		return "BASE_BACKUP FAST MAX_RATE 1024"
	}
	return "BASE_BACKUP (CHECKPOINT 'fast', MAX_RATE 1024)"
}

func TestBaseBackupIsRelayed(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary)
	tablespace := bed.Mkdir("tablespace")
	primary.SQL("create tablespace elsewhere location '" + tablespace + "'")
	primary.SQL("create table far tablespace elsewhere as select generate_series(1, 1000) n")

	backup := bed.BaseBackup("backup", proxy,
		testbed.Args("--progress", "--tablespace-mapping", tablespace+"="+bed.Path("moved")))
	bed.Run("pg_verifybackup", backup)
	requireSameData(bed, primary, bed.Standby("standby", proxy, testbed.Data(backup)))

	p := connectPair(bed, proxy, primary)
	p.agreeOn("BASE_BACKUP NONSENSE")
	p.agreeOnShape("IDENTIFY_SYSTEM")

	// A client that leaves halfway must not leave a backup running upstream.
	const backups = "select count(*) from pg_stat_progress_basebackup"
	p.proxied.Send(&pgproto3.Query{String: slowBackup(bed)})
	primary.WaitFor("select (" + backups + ") = 1")
	p.proxied.Close()
	primary.WaitFor("select (" + backups + ") = 0")
}

func TestIncrementalBackupIsRelayed(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary)
	if bed.Version() < 17 {
		if reply := bed.Connect(proxy).Ask("UPLOAD_MANIFEST"); reply.Error == nil || reply.Closed {
			t.Errorf("this version has no incremental backups, yet the proxy answers %s", reply)
		}
		return
	}
	primary.Set("summarize_wal", "on")
	primary.WaitFor("select summarizer_pid is not null from pg_get_wal_summarizer_state()")

	full := bed.BaseBackup("full", proxy)
	primary.SQL("insert into t select generate_series(1, 1000)")
	increment := bed.BaseBackup("increment", proxy,
		testbed.Args("--incremental", filepath.Join(full, "backup_manifest")))
	if label := string(readFile(bed, increment, "backup_label")); !strings.Contains(label, "INCREMENTAL FROM LSN") {
		t.Errorf("the backup is not incremental:\n%s", label)
	}

	bed.Run("pg_combinebackup", "--no-sync", "--output", bed.Path("combined"), full, increment)
	requireSameData(bed, primary, bed.Standby("standby", proxy, testbed.Data(bed.Path("combined"))))
}

func TestBaseBackupOfAStandbyStartsBeforeTheLog(t *testing.T) {
	bed := parallelBed(t)
	// Without a checkpoint, the standby makes no restartpoint.
	noCheckpoint := testbed.SetAll(testbed.Settings{"max_wal_size": "1GB", "checkpoint_timeout": "1h"})
	primary := bed.Primary("primary", smallSegments, noCheckpoint)
	source := bed.Standby("source", primary, noCheckpoint, testbed.Set("wal_sender_timeout", 0))
	start := primary.LSN("select redo_lsn from pg_control_checkpoint()")
	keepLittle := testbed.SetAll(testbed.Settings{"buffer.keep_size": "1MB", "buffer.memory": "4MB"})
	near := bed.Proxy("near", source, keepLittle)
	far := bed.Proxy("far", near, keepLittle)
	primary.SQL("insert into t select generate_series(1, 1000)")
	end := primary.WriteWAL(16)
	source.CatchUp(primary)
	for _, proxy := range []*testbed.Proxy{near, far} {
		proxy.WaitFor("pruning", func(s testbed.Status) bool { return s.Oldest.LSN > end-3*mb })
	}
	requireError(bed, bed.Connect(near).Stream(start).ReadReply().Error, "58P01", "already been removed")

	// Through the far proxy, this takes both. With no WAL of its own, a restored server asks for the same.
	for method, proxy := range map[string]*testbed.Proxy{"stream": far, "fetch": near, "none": near} {
		backup := bed.BaseBackup(method, proxy, testbed.Args("--wal-method", method))
		requireMatch(bed, string(readFile(bed, backup, "backup_label")), "^START WAL LOCATION: "+start.String())
		if method != "none" {
			bed.Run("pg_verifybackup", backup)
		}
		restored := bed.Standby(method, proxy, testbed.Data(backup))
		requireSameData(bed, primary, restored)
		restored.Kill()
	}

	// A slot upstream keeps the WAL until a slow client reaches the ring, which begins before the files.
	const slots = "(select count(*) from pg_replication_slots where slot_name like 'walproxy_backup_%')"
	source.WaitFor("select " + slots + " = 0")
	stalled := bed.Connect(near).Stream(start)
	source.WaitFor("select " + slots + " = 1")
	stalled.ReadTo(end)
	source.WaitFor("select " + slots + " = 0")

	source.Stop()
	requireError(bed, bed.Connect(near).Stream(start).ReadReply().Error, "58P01", "already been removed")
}
