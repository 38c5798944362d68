package test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var withFeedback = testbed.Set("hot_standby_feedback", "on")

// waitForHold waits until the primary's one slot holds exactly these ids.
func waitForHold(primary *testbed.Postgres, xmin, catalogXmin uint64) {
	primary.WaitFor(fmt.Sprintf(`select coalesce(xmin, '0') = '%d' and coalesce(catalog_xmin, '0') = '%d'
		from pg_replication_slots`,
		uint32(xmin), uint32(catalogXmin)))
}

// spendXids uses up a hundred transaction ids, and returns the last with its epoch.
func spendXids(bed *testbed.Bed, primary *testbed.Postgres) uint64 {
	bed.Helper()
	primary.SQL("do $$ begin for i in 1..100 loop perform pg_current_xact_id(); commit; end loop; end $$")
	id, err := strconv.ParseUint(primary.SQL("select pg_current_xact_id()"), 10, 64)
	bed.Must(err)
	return id
}

func TestLongQuerySurvivesVacuum(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	primary.SQL("insert into t select 'row' from generate_series(1, 1000)")
	proxy := bed.Proxy("proxy", primary)
	standby := bed.Standby("standby", proxy, withFeedback, testbed.Set("max_standby_streaming_delay", 0))

	session, err := pgconn.Connect(t.Context(), standby.SuperuserConninfo())
	bed.Must(err)
	defer session.Close(context.Background())
	ask := func(query string) string {
		t.Helper()
		results, err := session.Exec(t.Context(), query).ReadAll()
		bed.Must(err)
		return string(results[len(results)-1].Rows[0][0])
	}
	xmin := ask("begin isolation level repeatable read; select pg_snapshot_xmin(pg_current_snapshot())")
	primary.WaitFor(fmt.Sprintf("select xmin = '%s' from pg_replication_slots", xmin))
	if holder := proxy.Status().Feedback.XminHolder; holder != "client standby" {
		t.Errorf("the holder is %q", holder)
	}

	primary.SQL("delete from t")
	primary.SQL("vacuum t")
	standby.CatchUp(primary)
	if rows := ask("select count(*) from t"); rows != "1000" {
		t.Fatalf("the query sees %s rows", rows)
	}

	ask("commit; select 1")
	bed.Until("vacuum to empty the table", func() bool {
		primary.SQL("vacuum t")
		return primary.SQL("select pg_relation_size('t')") == "0"
	})
	standby.Stop()
	waitForHold(primary, 0, 0)
}

func TestFeedbackInALaterEpoch(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", testbed.Stopped())
	bed.Run("pg_resetwal", "--epoch=5", primary.DataDir)
	primary.Start()
	now := spendXids(bed, primary)
	proxy := bed.Proxy("proxy", primary)
	tail := proxy.CatchUp(primary).Confirmed.LSN
	first := bed.Connect(proxy).Stream(tail)
	second := bed.Connect(proxy).Stream(tail)
	confused := bed.Connect(proxy).Stream(tail)

	first.SendFeedback(now-10, 0)
	waitForHold(primary, now-10, 0)
	second.SendFeedback(now-20, now-30) // the minimum falls
	waitForHold(primary, now-20, now-30)
	second.Close()
	waitForHold(primary, now-10, 0)

	const epoch = 1 << 32
	held := now - 10
	for _, wrong := range [][2]uint64{
		{now + 1000, 0}, {0, now + 1000}, {now + epoch, now + epoch}, {now - epoch, 0}, {0, now - 5*epoch},
	} {
		confused.SendFeedback(wrong[0], wrong[1])
		confused.Ping()
		for _, held = range []uint64{held - 10, held - 5} { // it can still fall, and advance
			first.SendFeedback(held, 0)
			primary.WaitFor(fmt.Sprintf("select xmin = '%d' from pg_replication_slots", uint32(held)))
		}
	}
	confused.Close()
	waitForHold(primary, held, 0)
}

func TestSlotsHoldOutlivesRestartsUntilItsTimeout(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", testbed.Set("log_min_messages", "debug2")) // logs each feedback message
	now := spendXids(bed, primary)
	near := bed.Proxy("near", primary)
	far := bed.Proxy("far", near, testbed.Set("slots.auto_create", true))
	tail := far.CatchUp(primary).Confirmed.LSN
	client := bed.Connect(far).StreamWith(tail, fmt.Sprint("START_REPLICATION SLOT kept ", tail))
	client.SendFeedback(now-20, now-30)
	waitForHold(primary, now-20, now-30)
	if holder := far.Status().Feedback.CatalogXminHolder; holder != "slot kept" {
		t.Errorf("the holder is %q", holder)
	}

	since := len(primary.Log())
	client.SendFeedback(now-10, now-25)
	waitForHold(primary, now-10, now-25)
	for _, proxy := range []*testbed.Proxy{far, near} {
		proxy.Kill()
		proxy.Start()
		far.CatchUp(primary)
	}
	client = bed.Connect(far).StreamWith(tail, fmt.Sprint("START_REPLICATION SLOT kept ", tail))
	client.SendFeedback(now-5, now-15)
	waitForHold(primary, now-5, now-15)
	if log := primary.Log()[since:]; !strings.Contains(log, "feedback xmin") || strings.Contains(log, "xmin 0 ") {
		t.Fatalf("the primary was told to let go, or logs no feedback:\n%s", log)
	}

	far.Settings["slots.xmin_timeout"] = "200ms"
	far.Restart()
	waitForHold(primary, 0, 0)
	far.WaitForLog(`xmin_timeout.*"kept"`)
}

func TestLogicalSlotOnAStandbySurvivesRestarts(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, testbed.Set("wal_level", "logical"))
	proxy := bed.Proxy("proxy", primary, testbed.Set("slots.auto_create", true))
	standby := bed.Standby("standby", proxy, withFeedback, testbed.Set("primary_slot_name", "standby"),
		testbed.Set("wal_level", "logical"))
	primary.WaitFor("select xmin is not null from pg_replication_slots")
	create := standby.GoSQL("select pg_create_logical_replication_slot('changes', 'test_decoding')")
	if bed.Version() < 16 {
		requireError(bed, create.Wait(), "0A000", "in recovery")
		return
	}
	bed.Until("the logical slot", func() bool {
		primary.SQL("select pg_log_standby_snapshot()")
		return create.Done()
	})
	bed.Must(create.Wait())
	primary.WaitFor("select catalog_xmin is not null from pg_replication_slots")

	churnCatalogs := func(table string) {
		primary.SQL(fmt.Sprintf("create table %s (v text); insert into %[1]s values ('decoded')", table))
		primary.SQL("drop table " + table)
		primary.SQL("vacuum pg_class, pg_attribute, pg_type")
	}
	churnCatalogs("one")
	standby.Stop()
	churnCatalogs("two")
	proxy.Kill()
	churnCatalogs("three")
	proxy.Start()
	proxy.CatchUp(primary)
	churnCatalogs("four")
	standby.Start()
	// Once xmin has moved on, only catalog_xmin protects the slot.
	primary.WaitFor("select age(xmin) = 0 from pg_replication_slots")
	churnCatalogs("five")
	standby.CatchUp(primary)

	rows := standby.SQL(`select count(*) from pg_logical_slot_get_changes('changes', null, null)
		where data like '%decoded%'`)
	if rows != "5" {
		t.Errorf("%s rows were decoded, want 5", rows)
	}
}
