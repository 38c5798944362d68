package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// setting is a primary whose commits take turns to wait for one side after another.
type setting struct {
	commitCase
	bed     *testbed.Bed
	primary *testbed.Postgres
	tap     *testbed.Tap
	// conninfo reaches the primary, and tapLink the tap, over a link with the case's round trip.
	link, tapLink *testbed.Link
	conninfo      string
}

// side is what commits wait for: a majority of its standbys. It runs only during its turns.
type side struct {
	label     string
	processes []*testbed.Process
	names     []string
	// settle waits, after a start, until the side is at its best.
	settle func()

	median, p99, tps benchkit.Samples
	// CPU time is in microseconds a commit.
	walsenderCPU, tapCPU benchkit.Samples
	tapMemory            int64
}

func newSetting(bed *testbed.Bed, c commitCase) *setting {
	s := &setting{commitCase: c, bed: bed}
	certificate := bed.Authority("ca").Issue("server")
	s.primary = bed.Primary("primary", s.disk("primary", c.primaryFlush), certificate.ForPostgres(),
		testbed.Set("max_connections", 60), testbed.Set("max_wal_size", "8GB"))
	s.primary.SQL("select pg_create_physical_replication_slot('keep', true)")
	s.tap = bed.Tap("tap", s.primary, certificate.ForWalproxy(), testbed.Stopped())
	s.link = bed.Link(s.primary, c.roundTrip)
	s.tapLink = bed.Link(s.tap, c.roundTrip)
	s.conninfo = testbed.Conninfo(s.link, "sslmode=disable")
	if c.tls {
		s.conninfo = testbed.Conninfo(s.link, "sslmode=require")
	}
	return s
}

func (s *setting) disk(name string, flush time.Duration) testbed.Option {
	if flush == 0 { // even an instant Disk costs a trip through its helper
		return testbed.SetAll(nil)
	}
	return testbed.On(s.bed.Disk(name+"-disk", flush))
}

func (s *setting) local() *side { return &side{label: "local", settle: func() {}} }

func (s *setting) stock(label string, count int) *side {
	made := &side{label: label}
	var standbys []*testbed.Postgres
	for range count {
		name := unique("stock")
		standby := s.bed.Standby(name, s.link, s.disk(name, s.remoteFlush), testbed.Stopped(),
			testbed.Data(s.bed.BaseBackup(name, s.primary)), testbed.Set("primary_conninfo", s.conninfo))
		standbys = append(standbys, standby)
		made.add(standby.Process)
	}
	made.settle = func() {
		for _, standby := range standbys {
			standby.CatchUp(s.primary)
		}
	}
	return made
}

func (s *setting) receiver() *side {
	made := &side{label: "pg_receivewal", settle: func() { s.primary.SQL(testbed.Insert) }}
	name := unique("receiver")
	made.add(s.bed.ReceiveWAL(name, s.link, s.disk(name, s.remoteFlush), testbed.Args("--synchronous"),
		testbed.Stopped()).Process)
	return made
}

// proxies use the tap in its default mode, and acknowledge as upstream.acknowledge says.
func (s *setting) proxies(label string, count int, acknowledge string) *side {
	made := &side{label: label, processes: []*testbed.Process{s.tap.Process}}
	var proxies []*testbed.Proxy
	for range count {
		name := unique("proxy")
		proxy := s.bed.Proxy(name, s.link, s.disk(name, s.remoteFlush), testbed.Stopped(), testbed.SetAll(
			testbed.Settings{
				"upstream.conninfo":    s.conninfo,
				"upstream.tap":         s.tapLink.Addr(),
				"upstream.acknowledge": acknowledge,
			}))
		proxies = append(proxies, proxy)
		made.add(proxy.Process)
	}
	made.settle = func() {
		for _, proxy := range proxies {
			proxy.CatchUp(s.primary)
		}
	}
	return made
}

func (s *side) add(standby *testbed.Process) {
	s.processes = append(s.processes, standby)
	s.names = append(s.names, standby.Name)
}

// compare gives each side its turns.
func (s *setting) compare(sides ...*side) {
	for range *rounds {
		for _, side := range sides {
			for _, process := range side.processes {
				process.Start()
			}
			s.waitFor(side.names)
			side.settle()
			s.turn(side)
			for _, process := range slices.Backward(side.processes) {
				process.Stop()
			}
		}
	}
}

// waitFor makes commits wait for a majority of these standbys, or for none.
func (s *setting) waitFor(names []string) {
	if len(names) == 0 {
		s.primary.Set("synchronous_commit", "local")
		return
	}
	s.primary.Settings["synchronous_commit"] = s.level()
	s.primary.Set("synchronous_standby_names", fmt.Sprintf("ANY %d (%s)", len(names)/2+1, strings.Join(names, ", ")))
	s.primary.WaitFor(fmt.Sprintf(`select count(*) = %d from pg_stat_replication
		where state = 'streaming' and sync_state = 'quorum'`, len(names)))
	s.primary.SQL("checkpoint") // backends learn from the checkpointer that they must wait
}

// turn warms up, and then measures.
func (s *setting) turn(side *side) {
	if s.beside.script != "" {
		load := s.bed.Spawn(unique("beside"), []string{
			"pgbench", "--no-vacuum", "--time=3600", fmt.Sprint("--rate=", s.beside.rate), "--random-seed=1",
			"--file", s.bed.WriteFile("beside.sql", s.beside.script), s.primary.SuperuserConninfo(),
		})
		defer load.Kill()
	}
	var args []string
	if s.rate > 0 {
		args = append(args, fmt.Sprint("--rate=", s.rate))
	}
	s.primary.Measure(testbed.Insert, s.clients, 1, args...)

	walsenders := s.primary.Walsenders()
	var taps []int
	if s.tap.Running() {
		taps = append(taps, s.tap.PID())
	}
	walsendersBefore := testbed.CPUTime(walsenders...)
	tapBefore := testbed.CPUTime(taps...)
	m := s.primary.Measure(testbed.Insert, s.clients, *seconds, args...)
	commits := time.Duration(len(m.Latencies))
	side.walsenderCPU.AddMicroseconds((testbed.CPUTime(walsenders...) - walsendersBefore) / commits)
	side.tapCPU.AddMicroseconds((testbed.CPUTime(taps...) - tapBefore) / commits)
	side.median.AddMicroseconds(m.Percentile(50))
	side.p99.AddMicroseconds(m.Percentile(99))
	side.tps.Add(m.TPS())
	if s.tap.Running() {
		side.tapMemory = max(side.tapMemory, s.tap.PeakMemory())
	}
}
