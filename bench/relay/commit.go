package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// bulkScript writes 256 kB of WAL that waits for no standby.
const bulkScript = `set synchronous_commit = off;
	select pg_logical_emit_message(true, 'bench', repeat('0123456789abcdef', 16384))`

type commitCase struct {
	flush, roundTrip time.Duration
	clients          int
	// beside is a second load, so many times a second.
	besideName, besideScript string
	besideRate               int
}

func (c commitCase) String() string {
	return fmt.Sprintf("%g ms flush, %g ms round trip, %d client(s)%s",
		c.flush.Seconds()*1e3, c.roundTrip.Seconds()*1e3, c.clients, c.besideName)
}

var commitCases = []commitCase{
	{flush: time.Millisecond, roundTrip: time.Millisecond, clients: 1},
	{flush: time.Millisecond, roundTrip: time.Millisecond, clients: 32},
	{flush: 2 * time.Millisecond, roundTrip: time.Millisecond / 2, clients: 8},
	{clients: 1},
	{time.Millisecond, time.Millisecond, 1, ", beside 20 MB/s of bulk WAL", bulkScript, 80},
	{time.Millisecond, time.Millisecond, 1, ", 2 segment switches a second", "select pg_switch_wal()", 2},
}

// side is one way to make commits synchronous.
type side struct {
	label, name      string
	processes        []*testbed.Process
	median, p99, tps benchkit.Samples
}

func commitLatency(drawing *chart) {
	benchkit.Heading("Synchronous commits",
		"work", "standby", "median µs", "spread", "p99 µs", "TPS", "speed-up", "floor µs")
	var notes []string
	for _, c := range commitCases {
		benchkit.Run(func(bed *testbed.Bed) { notes = append(notes, c.run(bed, drawing)) })
	}
	benchkit.Heading("The tap, in the same turns",
		"work", "state at the end", "CPU, as a share of the walsender's", "peak resident MB")
	for _, note := range notes {
		benchkit.Row("%s", note)
	}
}

// run prints the case's rows, and returns one about the tap.
func (c commitCase) run(bed *testbed.Bed, drawing *chart) string {
	disk := func(name string) testbed.Option {
		if c.flush == 0 { // even an instant Disk costs a trip through its helper
			return testbed.SetAll(nil)
		}
		return testbed.On(bed.Disk(name+"-disk", c.flush))
	}
	primary := bed.Primary("primary", disk("primary"), testbed.Set("max_connections", 60),
		testbed.Set("max_wal_size", "8GB"))
	link := bed.Link(primary, c.roundTrip)
	stock := bed.Standby("stock", link, disk("stock"), testbed.Data(bed.BaseBackup("stock", primary)),
		testbed.Stopped())
	receiver := bed.ReceiveWAL("receiver", link, disk("receiver"), testbed.Args("--synchronous"), testbed.Stopped())
	tap := bed.Tap("tap", primary, testbed.Stopped())
	proxy := bed.Proxy("proxy", link, disk("proxy"), testbed.Set("upstream.tap", bed.Link(tap, c.roundTrip).Addr()),
		testbed.Stopped())
	primary.SQL("select pg_create_physical_replication_slot('keep', true)")
	sides := []*side{
		{label: "stock standby", name: "stock", processes: []*testbed.Process{stock.Process}},
		{label: "pg_receivewal --synchronous", name: "receiver", processes: []*testbed.Process{receiver.Process}},
		{label: "walproxy", name: "proxy", processes: []*testbed.Process{tap.Process, proxy.Process}},
	}

	var tapShare benchkit.Samples
	var tapState string
	var tapMemory int64
	for range *rounds {
		for _, s := range sides {
			for _, process := range s.processes {
				process.Start()
			}
			primary.MakeSynchronous(s.name)
			primary.SQL(testbed.Insert)
			if s.name == "stock" {
				stock.CatchUp(primary)
			}
			walsenders := primary.Walsenders()
			c.turn(bed, primary, s, func(measure func()) {
				if s.name != "proxy" {
					measure()
					return
				}
				tapBefore := testbed.CPUTime(tap.PID())
				senderBefore := testbed.CPUTime(walsenders...)
				measure()
				tapCPU := testbed.CPUTime(tap.PID()) - tapBefore
				senderCPU := testbed.CPUTime(walsenders...) - senderBefore
				tapShare.Add(float64(tapCPU) / float64(senderCPU))
				tapState = proxy.Status().Tap.State
				tapMemory = max(tapMemory, tap.PeakMemory())
			})
			for _, process := range slices.Backward(s.processes) {
				process.Stop()
			}
		}
	}

	group := barGroup{title: c.String()}
	for i, s := range sides {
		work, floor := "", ""
		if i == 0 {
			work = c.String()
			floor = fmt.Sprint((c.flush + c.roundTrip).Microseconds())
		}
		median := s.median.Median()
		speedUp := sides[0].median.Median() / median
		benchkit.Row("%s | %s | %.0f | %s | %.0f | %.0f | %.2fx | %s",
			work, s.label, median, s.median.Spread(), s.p99.Median(), s.tps.Median(), speedUp, floor)
		group.bars = append(group.bars, bar{s.label, median})
	}
	if c.besideScript == "" {
		drawing.add("Median commit latency, µs", group)
	}
	return fmt.Sprintf("%s | %s | %.2f | %d", c, tapState, tapShare.Median(), tapMemory>>20)
}

// turn warms up, and then has around run the measurement.
func (c commitCase) turn(bed *testbed.Bed, primary *testbed.Postgres, s *side, around func(measure func())) {
	if c.besideScript != "" {
		load := bed.Spawn(unique("beside"), []string{
			"pgbench", "--no-vacuum", "--time=3600", fmt.Sprint("--rate=", c.besideRate), "--random-seed=1",
			"--file", bed.WriteFile("beside.sql", c.besideScript), primary.SuperuserConninfo(),
		})
		defer load.Kill()
	}
	primary.Measure(testbed.Insert, c.clients, 1)
	around(func() {
		m := primary.Measure(testbed.Insert, c.clients, *seconds)
		s.median.AddMicroseconds(m.Percentile(50))
		s.p99.AddMicroseconds(m.Percentile(99))
		s.tps.Add(m.TPS())
	})
}
