package test

import (
	"fmt"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// frugal proxies keep no WAL but what a slot needs.
var frugal = testbed.Set("buffer.keep_size", 0)

func allFrugal() ownOptions { return ownOptions{"p1": {frugal}, "p2": {frugal}, "p3": {frugal}} }

// roamingStandby streams with a slot from the first of the proxies that will have it.
func (g *group) roamingStandby(name string, proxies []testbed.Endpoint, options ...testbed.Option) *testbed.Postgres {
	g.Helper()
	conninfo := testbed.MultiHostConninfo(proxies, "target_session_attrs=read-write", "application_name="+name)
	return g.Standby(name, g.primary, append(options, testbed.SetAll(testbed.Settings{
		"primary_conninfo": conninfo, "primary_slot_name": name, "wal_retrieve_retry_interval": "100ms",
	}))...)
}

// passSegments writes some segments, and returns the start of the next.
func (g *group) passSegments() (next pglogrepl.LSN) {
	g.Helper()
	for range 4 {
		g.primary.SQL(testbed.Insert)
		g.primary.SwitchWAL()
	}
	return segmentStart(g.primary.Barrier(), mb)
}

func waitForTrim(past pglogrepl.LSN, proxies ...*testbed.Proxy) {
	for _, proxy := range proxies {
		proxy.WaitFor("old WAL to go", func(s testbed.Status) bool { return s.Oldest.LSN > past })
	}
}

func waitForSlots(names string, proxies ...*testbed.Proxy) {
	for _, proxy := range proxies {
		proxy.WaitFor("the slots "+names, func(s testbed.Status) bool {
			all := []string{}
			for _, slot := range s.Slots {
				all = append(all, slot.Name)
			}
			return fmt.Sprint(all) == names
		})
	}
}

func TestAStandbyMovesWithinItsGroup(t *testing.T) {
	g := newGroup(parallelBed(t))
	g.startProxies(allFrugal())
	requireCLI(g.Bed, g.p1, "", "slot", "create", "roamer")
	g.p1.Kill()
	standby := g.roamingStandby("roamer", []testbed.Endpoint{g.p1, g.p2, g.p3}, withFeedback)
	standby.CatchUp(g.primary)
	g.p1.Start()
	requireCLIFailure(g.Bed, g.p3, `active on proxy "p2"`, "slot", "drop", "roamer")

	// It lags, and then finds the proxy that it used dead, and the first one on a new disk.
	standby.Stop()
	left := g.primary.Flushed()
	g.passSegments()
	g.p1.Kill()
	g.p1.LoseDisk()
	g.p1.Start()
	waitForSlots("[roamer]", g.p1)
	g.p2.Kill()
	g.passSegments()
	standby.Start()
	standby.CatchUp(g.primary)
	if !g.p3.Status().Slot("roamer").Active {
		t.Fatal("only p3 had the standby's WAL")
	}

	// The copies that it has left behind hold neither WAL nor vacuum.
	g.p2.Start()
	last := spendXids(g.Bed, g.primary)
	g.passSegments()
	waitForTrim(left, g.proxies...)
	g.primary.WaitFor(fmt.Sprintf("select count(*) = 3 from pg_replication_slots where xmin::text::int8 > %d", last))

	// The proxy that it used last is down during the drop, and has news of it that no other has heard.
	g.primary.SQL(testbed.Insert)
	standby.CatchUp(g.primary)
	g.p3.Stop()
	standby.Stop()
	g.Eventually("a drop", func() error {
		_, err := g.p1.CLI("slot", "drop", "roamer")
		return err
	})
	requireCLI(g.Bed, g.p2, "", "slot", "create", "other")
	g.p1.Restart()
	g.p3.Start()
	waitForSlots("[other]", g.p3, g.p2, g.p1)
	g.primary.WaitFor("select count(xmin) = 0 from pg_replication_slots")
	requireCLI(g.Bed, g.p3, "", "slot", "create", "roamer")
	waitForSlots("[other roamer]", g.proxies...)
}

func TestAGroupsSlotOutlastsAFailover(t *testing.T) {
	g := newGroup(parallelBed(t))
	g.primary.Settings["wal_level"] = "logical"
	g.primary.Restart()
	logical := testbed.Set("wal_level", "logical")
	heir := g.addStandby("heir", logical)
	g.startProxies(allFrugal())
	requireCLI(g.Bed, g.p1, "", "slot", "create", "decoder")
	standby := g.roamingStandby("decoder", []testbed.Endpoint{g.p1, g.p2}, withFeedback, logical)
	held := "xmin"
	if g.Version() >= 16 {
		held = "catalog_xmin"
		create := standby.GoSQL("select pg_create_logical_replication_slot('changes', 'test_decoding')")
		g.Until("the logical slot", func() bool {
			g.primary.SQL("select pg_log_standby_snapshot()")
			return create.Done()
		})
		g.Must(create.Wait())
	}
	g.primary.WaitFor(fmt.Sprintf("select count(%s) = 3 from pg_replication_slots", held))

	standby.Stop()
	g.p1.Kill()
	g.passSegments()
	g.primary.Kill()
	g.handOver(heir)
	heir.Promote()
	g.primary = heir
	heir.WaitFor(fmt.Sprintf("select count(%s) = 2 from pg_replication_slots", held))
	heir.SQL("create table gone (v text); insert into gone values ('decoded')")
	heir.SQL("drop table gone")
	heir.SQL("vacuum pg_class, pg_attribute, pg_type")
	g.passSegments()

	standby.Start()
	requireSameData(g.Bed, heir, standby)
	const decoded = `select count(*) from pg_logical_slot_get_changes('changes', null, null)
		where data like '%decoded%'`
	if g.Version() >= 16 && standby.SQL(decoded) != "1" {
		t.Error("the row was not decoded")
	}
}

func TestStrangersAndSilentProxiesHoldUpNoSlot(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	proxy := bed.Proxy("proxy", primary, quickAdmin(bed))
	peer := bed.Proxy("peer", primary, quickAdmin(bed))
	stranger := bed.Proxy("stranger", quickPrimary(bed, "other", testbed.OtherCluster()), quickAdmin(bed))
	requireCLI(bed, stranger, "", "slot", "create", "foreign")
	requireCLI(bed, peer, "", "slot", "create", "earlier")
	toPeer, toProxy := bed.Link(peer, 0), bed.Link(proxy, 0)
	for _, member := range []*testbed.Proxy{proxy, peer, stranger} {
		member.Settings["group.conninfo"] = testbed.MultiHostConninfo([]testbed.Endpoint{toProxy, toPeer, stranger})
		member.Reload()
	}
	proxy.WaitForLog("cannot share slots.*different clusters")
	waitForSlots("[earlier]", proxy)

	toPeer.Stall()
	toProxy.Stall()
	primary.MakeSynchronous("proxy")
	client := bed.Connect(proxy)
	client.Row("CREATE_REPLICATION_SLOT later PHYSICAL RESERVE_WAL")
	primary.SQL(testbed.Insert)
	requireCLI(bed, proxy, "", "slot", "drop", "earlier")
	waitForSlots("[earlier]", peer)
	toPeer.Restore()
	waitForSlots("[later]", peer, proxy)
	waitForSlots("[foreign]", stranger)
}
