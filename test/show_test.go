package test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// showAll returns each setting's value.
func showAll(bed *testbed.Bed, client *testbed.Client) map[string]string {
	bed.Helper()
	all := map[string]string{}
	client.Send(&pgproto3.Query{String: "SHOW ALL"})
	for {
		switch message := client.Receive().(type) {
		case *pgproto3.DataRow:
			all[string(message.Values[0])] = string(message.Values[1])
		case *pgproto3.ReadyForQuery:
			return all
		case *pgproto3.ErrorResponse, nil:
			bed.Fatalf("SHOW ALL: got %+v", message)
		}
	}
}

func settingNames(all map[string]string) []string { return slices.Sorted(maps.Keys(all)) }

func TestShow(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, testbed.SetAll(testbed.Settings{
		"shop.region": "north", "primary_conninfo": "password=hidden", "shared_preload_libraries": "plpgsql",
	}))
	primary.SQL(fmt.Sprintf("create role mighty login replication password '%s'", testbed.Password))
	proxy := bed.Proxy("proxy", primary, testbed.SetAll(testbed.Settings{
		"upstream.conninfo": testbed.Conninfo(primary, "user=mighty", "options=-cwork_mem=77MB"),
		"clients.timeout":   "90s", "slots.max": 33, "buffer.keep_size": "48MB", "buffer.max_size": "2GB",
		"synchronous_standby_names": "ANY 1 (a, b)",
	}))
	far := bed.Proxy("far", proxy)
	p := connectPair(bed, proxy, primary)
	everyones := showAll(bed, p.direct)

	p.agreeOn("SHOW ALL", "SHOW all;", `SHOW "All"`, "SHOW work_mem", `SHOW "Work_Mem"`, "SHOW sort_mem",
		"SHOW max_wal_senders", "SHOW intervalstyle", "SHOW timezone_abbreviations", "SHOW plpgsql.print_strict_params",
		"SHOW shop.region", `SHOW "shop"."Region"`, `SHOW "shop.region"`, "SHOW shop.missing", "SHOW a.b.c",
		`SHOW "a""; BASE_BACKUP"`, `SHOW "."`, "SHOW", "SHOW shop.", "SHOW 'work_mem'", "SHOW primary_conninfo")
	connectPair(bed, far, primary).agreeOn("SHOW ALL", "SHOW shop.region", "SHOW missing", "SHOW data_directory")
	primary.Set("work_mem", "5MB")
	if got := p.proxied.Row("SHOW work_mem")[0]; got != "5MB" {
		t.Errorf("after a reload of the primary, work_mem is %s", got)
	}
	// The sessions that asked are still open.
	primary.WaitFor("select count(*) = 1 from pg_stat_replication where usename = 'mighty'")

	own := map[string]string{
		"wal_sender_timeout": "90s", "max_replication_slots": "33", "wal_keep_size": "48MB",
		"max_slot_wal_keep_size": "2GB", "synchronous_standby_names": "ANY 1 (a, b)",
		"port": fmt.Sprint(int(proxy.Port)), "ssl": "off", "wal_segment_size": "1MB", "data_directory_mode": "0700",
	}
	listed := showAll(bed, p.proxied)
	if !slices.Equal(settingNames(listed), settingNames(everyones)) {
		t.Errorf("SHOW ALL lists %d settings, and the primary's %d", len(listed), len(everyones))
	}
	for name, want := range own {
		if listed[name] != want {
			t.Errorf("SHOW ALL has %s = %q, want %q", name, listed[name], want)
		}
	}

	// However much the proxy's role may see, its clients see only what any role does.
	core := slices.DeleteFunc(settingNames(everyones), func(name string) bool { return strings.Contains(name, ".") })
	for _, promotion := range []string{"grant pg_read_all_settings to mighty", "alter role mighty superuser"} {
		primary.SQL(promotion)
		if got := settingNames(showAll(bed, p.proxied)); !slices.Equal(got, core) {
			extra := slices.DeleteFunc(got, func(name string) bool { return slices.Contains(core, name) })
			t.Errorf("after %s, SHOW ALL lists other settings; restrictedSettings lacks %v", promotion, extra)
		}
		p.agreeOn("SHOW primary_conninfo", `SHOW "Data_Directory"`, "SHOW is_superuser", "SHOW block_size", "SHOW a.b")
		requireError(bed, p.proxied.Ask("SHOW shop.region").Error, "42501", "permission denied")
	}

	primary.Stop()
	client := bed.Connect(proxy)
	for name, want := range own {
		if got := client.Row("SHOW %s", name)[0]; got != want {
			t.Errorf("without the upstream, %s is %q, want %q", name, got, want)
		}
	}
	requireError(bed, client.Ask("SHOW work_mem").Error, "08006", "needs the upstream")
}
