package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestThreeStandbysShareOneWalsender(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, testbed.On(bed.Disk("disk", time.Millisecond)))
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(bed.Tap("tap", primary)))
	primary.MakeSynchronous("proxy")
	receiver := bed.ReceiveWAL("receiver", proxy)
	standbys := []*testbed.Postgres{bed.Standby("a", proxy), bed.Standby("b", proxy), bed.Standby("c", proxy)}

	primary.Pgbench("--initialize")
	primary.Pgbench("--client=4", "--transactions=100")

	requireSameData(bed, primary, standbys...)
	requireSameSegments(bed, primary, receiver.Dir, proxy.WALDir())
	if senders := primary.SQL("select application_name from " + testbed.Streams); senders != "proxy" {
		t.Errorf("the primary's walsenders serve %q", senders)
	}
	if s := proxy.Status(); len(s.Clients) != 4 || s.EarlyBytes == 0 || s.RetractedBytes != 0 {
		t.Errorf("want four clients, early bytes and no retraction: %+v", s)
	}

	stored := finishedSegments(bed, proxy.WALDir())
	first, last := stored[0], stored[len(stored)-1]
	dump := func(dir string) string {
		return bed.Run("pg_waldump", "--rmgr=Transaction", "--path", dir, first, last)
	}
	if got := dump(proxy.WALDir()); got != dump(primary.WALDir()) || strings.Count(got, "COMMIT") < 400 {
		t.Errorf("pg_waldump reads the store differently from pg_wal, finding %d commits", strings.Count(got, "COMMIT"))
	}
}

func TestStalledClientsDelayNobody(t *testing.T) {
	bed := parallelBed(t)
	const ring, allowance = 32 * mb, 64 * mb
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary, testbed.WithoutRace(),
		testbed.WithTap(bed.Tap("tap", primary, testbed.WithoutRace())),
		testbed.Set("buffer.memory", fmt.Sprint(ring/mb, "MB")), testbed.Set("clients.timeout", "1h"))
	primary.MakeSynchronous("proxy")
	start := proxy.CatchUp(primary).Confirmed.LSN
	var stalled []*testbed.Stream
	for range 8 {
		stalled = append(stalled, bed.Connect(proxy).Stream(start))
	}
	live := bed.Connect(proxy).Stream(start)

	for live.Next < start+600*mb {
		end := primary.WriteWAL(50)
		primary.SQL(testbed.Insert)
		live.ReadTo(end)
	}

	if clients := proxy.Status().Clients; len(clients) != 9 {
		t.Errorf("clients were dropped; left are %+v", clients)
	}
	stalled[0].ReadTo(live.Next)
	if peak := proxy.PeakMemory(); peak > ring+allowance {
		t.Errorf("%d MB were resident, with a ring of %d MB", peak/mb, ring/mb)
	}
}

func TestSlotKeepsWALInsteadOfThePrimary(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary, testbed.WithoutRace(), testbed.Set("buffer.keep_size", "16MB"))
	bed.Connect(proxy).Row("CREATE_REPLICATION_SLOT absent PHYSICAL RESERVE_WAL")
	standby := bed.Standby("standby", proxy, testbed.Set("primary_slot_name", "absent"))
	standby.CatchUp(primary)
	standby.Stop()
	left := primary.Flushed()

	primary.WriteWAL(200)
	primary.SQL(testbed.Insert)
	end := primary.SwitchWAL()
	primary.WaitFor(fmt.Sprintf("select restart_lsn >= '%s' from pg_replication_slots", end))
	primary.SQL("checkpoint")
	if oldest := finishedSegments(bed, primary.WALDir())[0]; oldest != primary.SegmentName(end) {
		t.Fatalf("the primary still has %s at %s", oldest, end)
	}

	proxy.Kill()
	proxy.Start()
	waitForMark(bed, proxy, primary)
	s := proxy.Status()
	if s.Slot("absent").Restart.LSN == 0 || s.Slot("absent").Restart.LSN > left || s.Oldest.LSN > left {
		t.Fatalf("the standby left at %s: %+v", left, s)
	}
	standby.Start()
	requireSameData(bed, primary, standby)
	proxy.WaitFor("the slot's WAL to be let go", func(s testbed.Status) bool { return s.Oldest.LSN > left+100*mb })
}
