package test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestSlotCommandsMatchPostgreSQL(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary)
	tail := proxy.CatchUp(primary).Confirmed.LSN
	p := connectPair(bed, proxy, primary)
	other := connectPair(bed, proxy, primary)

	p.agreeOn(
		"CREATE_REPLICATION_SLOT plain PHYSICAL",
		"CREATE_REPLICATION_SLOT plain PHYSICAL",
		"CREATE_REPLICATION_SLOT Folded  PHYSICAL  RESERVE_WAL ;",
		`CREATE_REPLICATION_SLOT "Not-Allowed" PHYSICAL`,
		"CREATE_REPLICATION_SLOT incomplete",
		`DROP_REPLICATION_SLOT "folded"`,
		"DROP_REPLICATION_SLOT folded",
		"DROP_REPLICATION_SLOT missing WAIT",
	)
	if bed.Version() >= 15 {
		p.agreeOn(
			"READ_REPLICATION_SLOT plain", "READ_REPLICATION_SLOT missing",
			"CREATE_REPLICATION_SLOT lazy PHYSICAL (RESERVE_WAL false)", `READ_REPLICATION_SLOT "lazy"`,
			"CREATE_REPLICATION_SLOT eager PHYSICAL ( RESERVE_WAL)",
		)
		if got, _ := p.agreeOnShape("READ_REPLICATION_SLOT eager"); got.Row[1] == testbed.Null || got.Row[2] != "1" {
			t.Errorf("a slot that reserves WAL reads as %q", got.Row)
		}
	}
	if bed.Version() >= 17 {
		p.agreeOn("ALTER_REPLICATION_SLOT plain (FAILOVER true)", "ALTER_REPLICATION_SLOT missing (FAILOVER true)")
	}

	streamFromSlot := fmt.Sprint("START_REPLICATION SLOT plain ", tail)
	p.proxied.StreamWith(tail, streamFromSlot).Report(tail)
	p.direct.StreamWith(tail, streamFromSlot).Report(tail)
	other.agreeOn(streamFromSlot, "DROP_REPLICATION_SLOT plain")
	p.agree("the end of a stream from a slot", func(c *testbed.Client) testbed.Reply {
		c.Send(&pgproto3.CopyDone{})
		return c.ReadReply()
	})
	if bed.Version() >= 15 {
		other.agreeOn("READ_REPLICATION_SLOT plain")
	}

	// A temporary slot is its session's alone, and any error there drops it.
	p.agreeOn("CREATE_REPLICATION_SLOT brief TEMPORARY PHYSICAL RESERVE_WAL")
	other.agreeOn("DROP_REPLICATION_SLOT brief")
	p.agreeOn("DROP_REPLICATION_SLOT missing", "DROP_REPLICATION_SLOT brief")
}

func TestSlotLifetimes(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary)
	receiveWAL := func(action string) {
		bed.Run("pg_receivewal", "--dbname", testbed.Conninfo(proxy), "--slot=durable", action)
	}
	isGone := func(name string) func(testbed.Status) bool {
		return func(s testbed.Status) bool { return s.Slot(name).Name == "" }
	}

	receiveWAL("--create-slot")
	receiver := bed.ReceiveWAL("receiver", proxy, testbed.Args("--slot=durable", "--synchronous"))
	end := primary.WriteWAL(2)
	proxy.WaitFor("the slot to follow its client", func(s testbed.Status) bool {
		primary.Barrier()
		return s.Slot("durable").Active && s.Slot("durable").Restart.LSN >= end
	})
	if slots := primary.SQL("select slot_name from pg_replication_slots"); slots != "proxy" {
		t.Errorf("the primary has the slots %q", slots)
	}

	owner := bed.Connect(proxy)
	owner.Row("CREATE_REPLICATION_SLOT brief TEMPORARY PHYSICAL")
	if slot := proxy.Status().Slot("brief"); !slot.Temporary {
		t.Errorf("a temporary slot shows as %+v", slot)
	}
	owner.Close()
	proxy.WaitFor("a temporary slot to go with its session", isGone("brief"))

	receiver.Stop()
	bed.Connect(proxy).Row("CREATE_REPLICATION_SLOT brief TEMPORARY PHYSICAL RESERVE_WAL")
	proxy.Restart()
	if s := proxy.Status(); len(s.Slots) != 1 || s.Slot("durable").Restart.LSN < end || s.Slot("durable").Active {
		t.Errorf("want only the durable slot, idle, at %s: %+v", end, s.Slots)
	}

	tail := proxy.CatchUp(primary).Confirmed.LSN
	user := bed.Connect(proxy).StreamWith(tail, fmt.Sprint("START_REPLICATION SLOT durable ", tail))
	dropper := bed.Connect(proxy)
	dropper.Send(&pgproto3.Query{String: "DROP_REPLICATION_SLOT durable WAIT"})
	user.Ping()
	if !proxy.Status().Slot("durable").Active {
		t.Error("a slot was dropped while in use")
	}
	user.End()
	if reply := dropper.ReadReply(); reply.Error != nil || reply.Closed {
		t.Errorf("DROP_REPLICATION_SLOT WAIT: %s", reply)
	}
	proxy.Kill()
	proxy.Start()
	if s := proxy.Status(); len(s.Slots) != 0 {
		t.Errorf("a dropped slot came back: %+v", s.Slots)
	}

	receiveWAL("--create-slot")
	receiveWAL("--drop-slot")
	proxy.WaitFor("the slot to be dropped", isGone("durable"))
}
