package test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var mergesViews = testbed.Settings{"admin": true, "passthrough": true, "merge_views": true}

func requireAnswer(bed *testbed.Bed, client *testbed.Client, sql, want string) {
	bed.Helper()
	if got := fmt.Sprint(client.Row("%s", sql)); got != want {
		bed.Errorf("%s\n got %s\nwant %s", sql, got, want)
	}
}

func TestMergedViewsListTheProxysSlotsAndClients(t *testing.T) {
	bed := parallelBed(t)
	logical := testbed.Set("wal_level", "logical")
	primary := bed.Primary("primary", smallSegments, logical)
	primary.SQL("create database latin template template0 encoding 'LATIN1' locale 'C'")
	primary.SQL("select pg_create_logical_replication_slot('changes', 'test_decoding')")
	primary.SQL(`select pg_create_physical_replication_slot('both_sides'); grant pg_read_all_stats to ` + testbed.User +
		`; create role guest login password $$` + guestPassword + `$$; create role plain login password 'plain'`)
	users := append(testbed.Users(mergesViews),
		testbed.Settings{"name": "guest", "password": guestPassword, "passthrough": true, "merge_views": true},
		testbed.Settings{"name": "plain", "password": "plain", "passthrough": true},
		testbed.Settings{"name": "表", "password": "table"})
	proxy := bed.Proxy("proxy", primary, testbed.Set("users", users),
		testbed.Set("synchronous_standby_names", "behind"))
	for _, name := range []string{"both_sides", "changes", "behind"} {
		requireCLI(bed, proxy, name, "slot", "create", name)
	}
	primary.SQL("select pg_create_physical_replication_slot('direct')")
	standby := func(name string, upstream testbed.Endpoint) *testbed.Postgres {
		return bed.Standby(name, upstream, logical,
			testbed.Set("primary_slot_name", name), testbed.Set("hot_standby_feedback", "on"))
	}
	behind := standby("behind", proxy)
	standby("direct", primary)
	primary.Set("synchronous_standby_names", "direct")
	sql := []string{forSQL, "dbname=postgres"}
	client := bed.Connect(proxy, sql...)

	t.Log("a standby behind the proxy looks like one on the primary")
	const describe = `select usename, client_addr, client_port > 0, backend_start < now(), backend_xmin, state,
			sent_lsn >= write_lsn, write_lsn >= flush_lsn, replay_lsn > '0/0', sync_priority, sync_state,
			to_jsonb(s) - '{slot_name, active_pid, xmin, restart_lsn}'::text[], age(s.xmin) >= 0, restart_lsn > '0/0'
		from pg_stat_replication r join pg_replication_slots s on pid = active_pid where application_name = '%s'`
	bed.Eventually("the same description", func() error {
		got, want := client.Ask(describe, "behind"), client.Ask(describe, "direct")
		if got.Row == nil || fmt.Sprint(got.Row) != fmt.Sprint(want.Row) {
			return fmt.Errorf("got %s, want %s", got, want)
		}
		return nil
	})
	direct := bed.Connect(primary, sql...)
	for _, view := range []string{"pg_stat_replication", "pg_replication_slots"} {
		query := "select * from " + view + " limit 1"
		requireSameShape(bed, query, client.Ask("%s", query), direct.Ask("%s", query))
	}

	t.Log("the proxy's slot hides a physical one of its name, and never a logical one")
	const slots = `select string_agg(concat_ws(':', slot_name, slot_type, wal_status), ' '
			order by slot_name, slot_type)
		from pg_catalog."pg_replication_slots"
		where pg_catalog.pg_replication_slots.slot_name in ('both_sides', 'changes')`
	const merged = "[both_sides:physical:reserved changes:logical:reserved changes:physical:reserved]"
	requireAnswer(bed, client, slots, merged)
	requireAnswer(bed, bed.Connect(proxy, "replication=database", "dbname=postgres"), slots, merged)
	requireAnswer(bed, bed.Connect(proxy, forSQL, "dbname=postgres", "user=plain", "password=plain"), slots,
		"[both_sides:physical changes:logical:reserved]")

	t.Log("a role without pg_read_all_stats sees what it sees of the primary's standbys")
	const visible = `select array_agg(key order by key) from pg_stat_replication r, jsonb_each_text(to_jsonb(r))
		where application_name = '%s' and value is not null and key <> 'usesysid'`
	guest := bed.Connect(proxy, asGuest, forSQL)
	requireAnswer(bed, guest, fmt.Sprintf(visible, "behind"), fmt.Sprint(guest.Row(visible, "direct")))

	t.Log("names stay text")
	const hostile = `\'); select 1/0; -- $$ "`
	bed.Connect(proxy, "user=表", "password=table", `application_name='\\\'); select 1/0; -- $$ "'`).
		Stream(proxy.CatchUp(primary).Confirmed.LSN)
	for _, session := range []string{
		"dbname=latin", "client_encoding=SJIS", "options='-cstandard_conforming_strings=off -cbackslash_quote=on'",
	} {
		requireAnswer(bed, bed.Connect(proxy, forSQL, "dbname=postgres", session),
			"select application_name from pg_stat_replication where usename = '?'", "["+hostile+"]")
	}

	t.Log("parameters work, and a prepared statement never shows old rows")
	conn, err := pgconn.Connect(t.Context(), testbed.Conninfo(proxy, "dbname=postgres"))
	bed.Must(err)
	defer conn.Close(context.Background())
	const bySlot = `select count(*) from pg_replication_slots where slot_name = $1
		union all select count(*) from pg_stat_replication where application_name = $1`
	name := [][]byte{[]byte("behind")}
	requireCounts := func(result *pgconn.ResultReader, want string) {
		t.Helper()
		if got := result.Read(); got.Err != nil || fmt.Sprintf("%s", got.Rows) != want {
			t.Errorf("got %s and %v, want %s", got.Rows, got.Err, want)
		}
	}
	for _, statement := range []string{"first", "second"} {
		requireCounts(conn.ExecParams(t.Context(), bySlot, name, nil, nil, nil), "[[1] [1]]")
		_, err = conn.Prepare(t.Context(), statement, bySlot, nil)
		bed.Must(err)
		requireCounts(conn.ExecPrepared(t.Context(), statement, name, nil, nil), "[[1] [1]]")
		requireCounts(conn.ExecPrepared(t.Context(), statement, name, nil, nil), "[[0] [0]]")
	}

	t.Log("after a promotion, nobody reads the views of the deposed primary")
	proxy.Settings["upstream.conninfo"] = testbed.MultiHostConninfo([]testbed.Endpoint{primary, behind})
	proxy.Reload()
	primary.Set("synchronous_standby_names", "")
	mustHandOver(bed, behind, proxy)
	behind.Promote()
	proxy.WaitFor("the heir", func(s testbed.Status) bool { return s.Timeline == 2 && isStreaming(s) })
	requireAnswer(bed, client, "show cluster_name", "[primary]")
	if reply := client.Ask(slots); !reply.Closed {
		t.Errorf("the deposed primary answers %s", reply)
	}
	requireAnswer(bed, bed.Connect(proxy, sql...),
		"select current_setting('cluster_name') from pg_replication_slots where slot_name = 'both_sides'", "[behind]")
}
