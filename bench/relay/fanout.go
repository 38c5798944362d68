package main

import (
	"fmt"
	"strconv"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const fanOutClients = 16

var fanOutLoads = []struct {
	name string
	run  func(*testbed.Postgres)
}{
	{"2,000 small commits a second", func(p *testbed.Postgres) {
		p.Measure(testbed.Insert, 4, *seconds, "--rate=2000")
	}},
	{"64 MB of bulk WAL", func(p *testbed.Postgres) { p.WriteWAL(64) }},
}

// server is one way to serve the clients.
type server struct {
	label    string
	endpoint testbed.Endpoint
	process  *testbed.Process // nil for the primary itself
	drain    func()
	pids     func() []int

	cpu, onPrimary benchkit.Samples
}

func fanOut(bed *testbed.Bed, drawing *chart) {
	benchkit.Heading(fmt.Sprintf("CPU to serve %d asynchronous clients", fanOutClients),
		"work", "served by", "CPU ms", "spread", "of the walsenders'", "left on the primary")
	senders := testbed.Set("max_wal_senders", 2*fanOutClients)
	primary := bed.Primary("primary", senders, testbed.Set("wal_keep_size", "2GB"))
	cascade := bed.Standby("cascade", primary, senders, testbed.Stopped())
	proxy := bed.Proxy("proxy", primary, testbed.Stopped())
	for _, load := range fanOutLoads {
		servers := []*server{
			{label: "the primary's walsenders", endpoint: primary, pids: primary.Walsenders,
				drain: func() { waitForClients(primary, primary, fanOutClients) }},
			{label: "a cascading standby", endpoint: cascade, process: cascade.Process,
				pids: func() []int { // replay is left out, since the proxy does none
					receiver, err := strconv.Atoi(cascade.SQL("select pid from pg_stat_wal_receiver"))
					bed.Must(err)
					return append(cascade.Walsenders(), receiver)
				},
				drain: func() { waitForClients(cascade, primary, fanOutClients) }},
			{label: "walproxy", endpoint: proxy, process: proxy.Process,
				pids:  func() []int { return []int{proxy.PID()} },
				drain: func() { waitForProxyClients(proxy, primary, fanOutClients) }},
		}
		for range *rounds {
			for _, s := range servers {
				s.turn(bed, primary, load.run)
			}
		}
		group := barGroup{title: load.name}
		direct := servers[0].cpu.Median()
		for i, s := range servers {
			work := ""
			if i == 0 {
				work = load.name
			}
			cpu := s.cpu.Median()
			benchkit.Row("%s | %s | %.0f | %s | %.2fx | %.2fx",
				work, s.label, cpu, s.cpu.Spread(), cpu/direct, s.onPrimary.Median()/direct)
			group.bars = append(group.bars, bar{s.label, cpu})
		}
		drawing.add(fmt.Sprintf("CPU for %d clients, ms", fanOutClients), group)
	}
}

func (s *server) turn(bed *testbed.Bed, primary *testbed.Postgres, load func(*testbed.Postgres)) {
	if s.process != nil {
		s.process.Start()
		defer s.process.Stop()
	}
	stop := receivers(bed, s.endpoint, fanOutClients)
	defer stop()
	s.drain()
	serving := s.pids()
	walsenders := primary.Walsenders()
	before := testbed.CPUTime(serving...)
	primaryBefore := testbed.CPUTime(walsenders...)
	load(primary)
	s.drain()
	s.cpu.Add((testbed.CPUTime(serving...) - before).Seconds() * 1e3)
	s.onPrimary.Add((testbed.CPUTime(walsenders...) - primaryBefore).Seconds() * 1e3)
}
