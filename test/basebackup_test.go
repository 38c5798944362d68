package test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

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
	slowBackup := "BASE_BACKUP (CHECKPOINT 'fast', MAX_RATE 1024)"
	if bed.Version() < 15 {
		slowBackup = "BASE_BACKUP FAST MAX_RATE 1024"
	}
	p.proxied.Send(&pgproto3.Query{String: slowBackup})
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
