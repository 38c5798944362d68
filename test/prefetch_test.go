package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

type prefetchStatus struct {
	State         string           `json:"state"`
	Read          testbed.Position `json:"read_lsn"`
	WALDistance   int64            `json:"wal_distance_bytes"`
	BlockDistance int64            `json:"block_distance"`
	Fetched       int64            `json:"fetched_blocks"`
	Skipped       map[string]int64 `json:"skipped_blocks"`
}

func TestPrefetchFetchesWhatReplayWillRead(t *testing.T) {
	bed := parallelBed(t)
	inPlace := testbed.Set("allow_in_place_tablespaces", "on")
	primary := bed.Primary("primary", smallSegments, keepWAL, inPlace, testbed.Set("full_page_writes", "off"))
	standby := bed.StandbyOnRealDisk("standby", primary, inPlace, testbed.Set("max_standby_streaming_delay", 0))
	if bed.Version() > 14 {
		standby.Set("recovery_prefetch", "off")
	}
	primary.SQL("create tablespace other location ''")
	for table, rows := range map[string]int{"plain": 3000, "spaced": 200, "imaged": 200, "gone": 20} {
		place := ""
		if table == "spaced" {
			place = "tablespace other"
		}
		primary.SQL(fmt.Sprintf(`create table %s with (fillfactor = 10) %s as
			select n, repeat('x', 500) v from generate_series(0, %d) n`, table, place, rows-1))
	}
	primary.SQL("vacuum freeze plain, spaced, imaged, gone")
	primary.SQL("create role watcher login; checkpoint")
	standby.CatchUp(primary)
	file := func(table string) string {
		return filepath.Join(standby.DataDir, primary.SQL(fmt.Sprintf("select pg_relation_filepath('%s')", table)))
	}

	admin := testbed.Proxy{Admin: bed.ReservePort()}
	prefetch := bed.Daemon("prefetch", "prefetch", testbed.SetAll(testbed.Settings{
		"pgdata":       standby.DataDir,
		"conninfo":     standby.SuperuserConninfo() + " user=watcher",
		"admin.listen": admin.Admin.Addr(),
		"distance":     "1MB",
	}))
	waitFor := func(what string, holds func(prefetchStatus) bool) (s prefetchStatus) {
		t.Helper()
		bed.Eventually(what, func() error {
			body, err := admin.Get("/status")
			if err == nil {
				err = json.Unmarshal([]byte(body), &s)
			}
			if err == nil && !holds(s) {
				err = fmt.Errorf("the status is %s", body)
			}
			return err
		})
		return s
	}
	waitForState := func(state string) prefetchStatus {
		t.Helper()
		return waitFor("the state "+state, func(s prefetchStatus) bool { return s.State == state })
	}
	waitForState("idle")

	// A restart of the standby and a new timeline, under the same prefetcher.
	standby.Stop()
	waitForState("connecting")
	standby.Start()
	waitForState("idle")
	primary.Stop()
	bed.WriteFile(filepath.Join(primary.DataDir, "standby.signal"), "")
	primary.Start()
	primary.Promote()
	standby.CatchUp(primary)
	standby.SQL("checkpoint")

	// Each row has a page to itself, and these are too far apart to be merged.
	standby.SQL("select pg_wal_replay_pause()")
	standby.WaitFor("select pg_get_wal_replay_pause_state() = 'paused'")
	before := waitForState("paused")
	standby.Set("recovery_min_apply_delay", "1h")
	primary.SQL(testbed.Insert)
	primary.SQL("update plain set n = n where n % 20 = 0; update plain set n = n where n % 40 = 0")
	primary.SwitchWAL()
	primary.SQL(`update spaced set n = n where n % 20 = 0; update gone set n = n; drop table gone;
		create table fresh as select 1 n`)
	primary.Set("full_page_writes", "on")
	primary.SQL("checkpoint")
	primary.SQL("update imaged set n = n where n % 20 = 0")
	goal := primary.Barrier()
	standby.WaitFor(fmt.Sprintf("select pg_last_wal_receive_lsn() >= '%s'", goal))
	bed.Evict(standby.DataDir)
	if s := waitForState("paused"); s.Fetched != before.Fetched {
		t.Errorf("it fetched while replay was paused: %+v", s)
	}

	standby.SQL("select pg_wal_replay_resume()")
	s := waitFor("a full window", func(s prefetchStatus) bool { return s.BlockDistance > 100 })
	ahead := s.BlockDistance*8192 + s.WALDistance
	if ahead > mb+8192*2 || len(bed.CachedBlocks(file("plain"))) > mb/8192 {
		t.Errorf("it is %d bytes ahead, beyond its distance: %+v", ahead, s)
	}
	prefetch.Settings["distance"] = "64MB"
	prefetch.Reload()
	s = waitFor("the whole backlog", func(s prefetchStatus) bool { return s.State == "ahead" && s.Read.LSN >= goal })
	for table, count := range map[string]int{"plain": 150, "spaced": 10, "imaged": 0} {
		var want []int
		for i := range count {
			want = append(want, 20*i)
		}
		if got := bed.CachedBlocks(file(table)); !slices.Equal(got, want) {
			t.Errorf("of %s, these blocks are cached: %v", table, got)
		}
	}
	for reason, least := range map[string]int64{"recent": 75, "full_page_image": 10, "will_init": 1} {
		if s.Skipped[reason]-before.Skipped[reason] < least {
			t.Errorf("too few blocks were skipped as %s: %+v", reason, s)
		}
	}
	metrics, err := admin.Get("/metrics")
	if !strings.Contains(metrics, fmt.Sprintf("\nwalproxy_prefetch_fetched_blocks_total %d\n", s.Fetched)) {
		t.Errorf("the metrics lack %d fetched blocks: %v\n%s", s.Fetched, err, metrics)
	}

	standby.Set("recovery_min_apply_delay", 0)
	requireSameData(bed, primary, standby)
	waitFor("rest", func(s prefetchStatus) bool { return s.State == "idle" && s.BlockDistance == 0 })
	open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", prefetch.PID()))
	if slices.ContainsFunc(open, func(fd string) bool {
		target, _ := os.Readlink(fd)
		return strings.HasPrefix(target, filepath.Join(standby.DataDir, "base"))
	}) {
		t.Error("it keeps a relation's file open")
	}
	standby.Promote()
	waitForState("primary")
	prefetch.Stop()
	if log := prefetch.Log(); strings.Contains(log, "cannot be prefetched") {
		t.Errorf("ordinary events were logged as errors:\n%s", log)
	}

	other := bed.Mkdir("other")
	bed.WriteFile(filepath.Join(bed.Mkdir("other/global"), "pg_control"), "another cluster's")
	for pgdata, cause := range map[string]string{
		bed.Dir: "not a PostgreSQL data directory", other: "system identifier", primary.DataDir: "does not run in it",
	} {
		prefetch.Settings["pgdata"] = pgdata
		prefetch.WriteConfig()
		_, err := prefetch.CLI("prefetch")
		requireFailure(bed, err, "wrong pgdata.*"+cause)
	}
}
