package main

import (
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var onlyWork = flag.String("work", "", "run only the commit cases whose description ends with this `text`")

// load is a second script, run so many times a second.
type load struct {
	name, script string
	rate         int
}

var (
	// bulk writes WAL that waits for no standby, 256 kB at a time.
	bulk = load{"beside 20 MB/s of bulk WAL", `set synchronous_commit = off;
		select pg_logical_emit_message(true, 'bench', repeat('0123456789abcdef', 16384))`, 80}
	switches = load{"2 segment switches a second", "select pg_switch_wal()", 2}
)

type commitCase struct {
	primaryFlush, remoteFlush, roundTrip time.Duration
	clients                              int
	// rate is commits a second, or zero for as many as the clients can make.
	rate             int
	remoteWrite, tls bool
	beside           load
}

const ms = time.Millisecond

var commitCases = []commitCase{
	{primaryFlush: ms, roundTrip: ms, clients: 1},
	{primaryFlush: 2 * ms, remoteFlush: ms / 5, roundTrip: ms, clients: 1},
	{primaryFlush: ms, remoteFlush: ms, roundTrip: ms, clients: 1, remoteWrite: true},
	{primaryFlush: ms, roundTrip: ms, clients: 16, rate: 2000},
	{primaryFlush: ms, remoteFlush: ms, roundTrip: ms, clients: 32},
	{primaryFlush: ms, remoteFlush: ms, roundTrip: ms, clients: 1},
	{clients: 1},
	{primaryFlush: ms, roundTrip: ms, clients: 1, beside: bulk},
	{primaryFlush: ms, roundTrip: ms, clients: 1, beside: switches},
}

func (c commitCase) level() string {
	if c.remoteWrite {
		return "remote_write"
	}
	return "on"
}

func (c commitCase) String() string {
	inMS := func(d time.Duration) float64 { return d.Seconds() * 1e3 }
	parts := []string{fmt.Sprintf("%g, %g, %g ms", inMS(c.primaryFlush), inMS(c.remoteFlush), inMS(c.roundTrip))}
	if c.remoteWrite {
		parts = append(parts, c.level())
	}
	if c.clients > 1 {
		parts = append(parts, fmt.Sprint(c.clients, " clients"))
	}
	if c.rate > 0 {
		parts = append(parts, fmt.Sprint(c.rate, " TPS"))
	}
	if c.tls {
		parts = append(parts, "TLS")
	}
	if c.beside.name != "" {
		parts = append(parts, c.beside.name)
	}
	return strings.Join(parts, ", ")
}

const delays = "primary flush, remote flush, round trip"

func commitLatency(drawing *chart) {
	benchkit.Heading("Synchronous commits: median µs (p99)", delays, "local", "stock standby", "pg_receivewal",
		"confirmed", "ahead", "ahead, × local", "ahead's spread")
	var costs []string
	for _, c := range commitCases {
		if strings.HasSuffix(c.String(), *onlyWork) {
			benchkit.Run(func(bed *testbed.Bed) { costs = append(costs, c.run(bed, drawing)) })
		}
	}
	benchkit.Heading("With ahead, in the same turns", delays,
		"TPS", "stock standby's TPS", "the tap's CPU, × its walsender's", "the tap's peak resident MB")
	for _, cost := range costs {
		benchkit.Row("%s", cost)
	}
}

// run prints the case's latencies, and returns a row for the second table.
func (c commitCase) run(bed *testbed.Bed, drawing *chart) string {
	s := newSetting(bed, c)
	local := s.local()
	stock := s.stock("stock standby", 1)
	receiver := s.receiver()
	confirmed := s.proxies("walproxy, confirmed", 1, "confirmed")
	ahead := s.proxies("walproxy, ahead", 1, "ahead")
	s.compare(local, stock, receiver, confirmed, ahead)

	benchkit.Row("%s | %s | %s | %s | %s | %s | %.2f | %s", c,
		local.latency(), stock.latency(), receiver.latency(), confirmed.latency(), ahead.latency(),
		ahead.median.Median()/local.median.Median(), ahead.median.Spread())
	if c.beside.script == "" {
		group := barGroup{title: delays + ": " + c.String()}
		for _, side := range []*side{local, stock, confirmed, ahead} {
			group.bars = append(group.bars, bar{side.label, side.median.Median()})
		}
		drawing.add("Median commit latency, µs", group)
	}
	return fmt.Sprintf("%s | %.0f | %.0f | %.2f | %d", c, ahead.tps.Median(), stock.tps.Median(),
		ahead.tapCPU.Median()/ahead.walsenderCPU.Median(), ahead.tapMemory>>20)
}

func (s *side) latency() string { return fmt.Sprintf("%.0f (%.0f)", s.median.Median(), s.p99.Median()) }
