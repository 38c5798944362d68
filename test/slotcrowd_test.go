package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// proxyForACrowd is a group of one, so it stores a ledger as well as its slots.
func proxyForACrowd(
	bed *testbed.Bed, primary *testbed.Postgres, disk *testbed.Disk, options ...testbed.Option,
) *testbed.Proxy {
	proxy := bed.Proxy("proxy", primary, append(options, testbed.On(disk), testbed.Stopped(),
		testbed.Set("slots.max", 5000), testbed.Set("log.level", "warn"),
		testbed.Set("users", testbed.Users(testbed.Settings{"password": cheapVerifier(bed), "admin": true})))...)
	proxy.Settings["group.conninfo"] = testbed.MultiHostConninfo([]testbed.Endpoint{proxy})
	proxy.Start()
	proxy.CatchUp(primary)
	return proxy
}

func connectCrowd(bed *testbed.Bed, proxy *testbed.Proxy, size int) (crowd []*testbed.Client) {
	for range size {
		crowd = append(crowd, bed.Connect(proxy))
	}
	return crowd
}

func sendEach(crowd []*testbed.Client, command func(n int) string) {
	for n, client := range crowd {
		client.Send(&pgproto3.Query{String: command(n)})
	}
}

func requireSuccessOfEach(bed *testbed.Bed, crowd []*testbed.Client) {
	bed.Helper()
	for _, client := range crowd {
		if reply := client.ReadReply(); reply.Error != nil || reply.Closed {
			bed.Fatalf("got %s", reply)
		}
	}
}

func TestACrowdSharesTheFlushesOfItsSlots(t *testing.T) {
	bed := parallelBed(t)
	const size = 200
	disk := bed.Disk("disk", 0)
	primary := quickPrimary(bed, "primary")
	proxy := proxyForACrowd(bed, primary, disk)
	crowd := connectCrowd(bed, proxy, size)
	start := crowd[0].Position()

	// storm lets the disk go on once every slot has changed in memory. Each change must then outlast a crash.
	storm := func(what string, begin, end func(), hasChanged func(testbed.Status) bool) {
		disk.HoldFlushes()
		begin()
		proxy.WaitFor(what, hasChanged)
		before := disk.Flushes()
		disk.ReleaseFlushes()
		end()
		if flushes := disk.Flushes() - before; flushes > size/4 {
			t.Errorf("%d %s took %d flushes", size, what, flushes)
		}
		proxy.Kill()
		proxy.Start()
		if !hasChanged(proxy.Status()) {
			t.Fatalf("a crash undid some of the %s", what)
		}
		crowd = connectCrowd(bed, proxy, size)
	}
	commands := func(format string) func() {
		return func() { sendEach(crowd, func(n int) string { return fmt.Sprintf(format, n) }) }
	}
	replies := func() { requireSuccessOfEach(bed, crowd) }

	storm("creations", commands("CREATE_REPLICATION_SLOT s%d PHYSICAL RESERVE_WAL"), replies,
		func(s testbed.Status) bool { return len(s.Slots) == size })

	var streams []*testbed.Stream
	storm("holds on vacuum", func() {
		for n, client := range crowd {
			streams = append(streams, client.StreamWith(start, fmt.Sprintf("START_REPLICATION SLOT s%d %s", n, start)))
			streams[n].SendFeedback(500, 0)
		}
	}, func() {
		for _, stream := range streams {
			stream.Ping()
		}
	}, func(s testbed.Status) bool {
		holds := 0
		for _, slot := range s.Slots {
			if slot.Xmin == 500 {
				holds++
			}
		}
		return holds == size
	})

	storm("drops", commands("DROP_REPLICATION_SLOT s%d"), replies,
		func(s testbed.Status) bool { return len(s.Slots) == 0 })
}

// The quota stays full whatever is deleted, as a disk does while another program takes each free block.
func TestAnyNumberOfSlotsCanBeDroppedOnAFullDisk(t *testing.T) {
	bed := parallelBed(t)
	const clients, each = 300, 12
	disk := bed.QuotaDisk("disk")
	proxy := proxyForACrowd(bed, quickPrimary(bed, "primary"), disk.Disk, testbed.WithoutRace())
	name := func(n int) string { return fmt.Sprintf("%s%04d", strings.Repeat("s", 59), n) }
	crowd := connectCrowd(bed, proxy, clients)
	for round := range each {
		sendEach(crowd, func(n int) string {
			return "CREATE_REPLICATION_SLOT " + name(round*clients+n) + " PHYSICAL RESERVE_WAL"
		})
		requireSuccessOfEach(bed, crowd)
	}

	disk.Fill()
	left := clients * each
	for range 2 {
		client := bed.Connect(proxy)
		for range 4 {
			left--
			client.Row("DROP_REPLICATION_SLOT %s", name(left))
		}
		reply := client.Ask("CREATE_REPLICATION_SLOT another PHYSICAL")
		if reply.Error == nil || reply.Error.Code != pgerrcode.DiskFull {
			t.Errorf("a new slot, which the reserve may not cover: %s", reply)
		}
		proxy.Kill()
		proxy.Start()
		if got := len(proxy.Status().Slots); got != left {
			t.Fatalf("a restart found %d slots, want %d", got, left)
		}
	}

	disk.Free()
	bed.Connect(proxy).Row("CREATE_REPLICATION_SLOT another PHYSICAL")
}
