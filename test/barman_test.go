package test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const barmanConfig = `[barman]
barman_user = %s
barman_home = %s
log_file = %[2]s/barman.log
path_prefix = %s:%s
[main]
description = through walproxy
conninfo = %s
streaming_conninfo = %s
backup_method = postgres
streaming_archiver = on
slot_name = barman
create_slot = auto
immediate_checkpoint = true
`

func TestBarmanStreamsBacksUpAndRestores(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	primary.SQL("alter role " + testbed.User + " superuser")
	proxy := bed.Proxy("proxy", primary, testbed.Set("users", testbed.Users(mergesViews)))
	home := bed.Mkdir("barman")
	config := bed.WriteFile("barman.conf", fmt.Sprintf(barmanConfig, bed.Run("/usr/bin/id", "-un"), home,
		bed.Tool("postgresql"), bed.Tool("barman"),
		testbed.Conninfo(proxy, "dbname=postgres"), testbed.Conninfo(proxy)))
	program := filepath.Join(bed.Tool("barman"), "barman")
	barman := func(args ...string) string {
		t.Helper()
		output, err := bed.TryRun(program, append([]string{"--config", config}, args...)...)
		if err != nil {
			t.Fatalf("%s: %v\n%s", args, err, output)
		}
		return output
	}
	archiveAll := func() {
		t.Helper()
		last := primary.SegmentName(primary.Barrier())
		primary.SwitchWAL()
		bed.Until(last, func() bool { return slices.Contains(finishedSegments(bed, home+"/main/streaming"), last) })
		barman("archive-wal", "main")
	}

	bed.Spawn("receive-wal", []string{program, "--config", config, "receive-wal", "main"})
	proxy.WaitFor("Barman", func(s testbed.Status) bool { return len(s.Clients) == 1 })
	primary.SQL(insertRow("a"))
	archiveAll()
	barman("backup", "main") // which first runs all of `barman check`
	requireMatch(bed, barman("replication-status", "main"), `barman_receive_wal(.|\n)*Replication slot: barman`)

	primary.SQL(insertRow("b") + "; commit; select pg_create_restore_point('goal'); " + insertRow("c"))
	archiveAll()
	primary.Kill()
	restored := bed.Mkdir("restored")
	barman("recover", "--target-name=goal", "main", "latest", restored)
	requireRecoveredRows(bed, restored, nil, "a b")
}
