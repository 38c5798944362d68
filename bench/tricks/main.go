// Command tricks measures what the low-level choices on the commit path are
// worth. It builds the proxy with each made the other way, and runs them in turns.
package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var (
	rounds  = benchkit.Rounds(9)
	seconds = benchkit.Seconds(2)
)

type work struct {
	name                                string
	primaryFlush, proxyFlush, roundTrip time.Duration
	clients                             int
}

const ms = time.Millisecond

var works = []work{
	{name: "fast", clients: 1},
	{name: "slow", primaryFlush: ms, proxyFlush: ms, roundTrip: ms, clients: 1},
	{name: "busy", primaryFlush: ms / 2, proxyFlush: 2 * ms, roundTrip: ms / 2, clients: 8},
}

func (w work) String() string {
	return fmt.Sprintf("%s, %s, %s, %d", w.primaryFlush, w.proxyFlush, w.roundTrip, w.clients)
}

// side is a variant at work.
type side struct {
	proxy        *testbed.Proxy
	latency, cpu benchkit.Samples
}

func main() {
	wanted := benchkit.Parse("fast", "slow", "busy")
	benchkit.Heading("Synchronous commits, against the proxy as built",
		"primary flush, proxy flush, round trip, clients",
		"variant", "median µs", "spread", "latency", "proxy's CPU a commit")
	for _, w := range works {
		if wanted(w.name) {
			benchkit.Run(w.run)
		}
	}
}

func (w work) run(bed *testbed.Bed) {
	disk := func(name string, flush time.Duration) testbed.Option {
		if flush == 0 { // even an instant Disk costs a trip through its helper
			return testbed.SetAll(nil)
		}
		return testbed.On(bed.Disk(name, flush))
	}
	primary := bed.Primary("primary", disk("primary-disk", w.primaryFlush),
		testbed.Set("max_connections", 60), testbed.Set("max_wal_size", "8GB"))
	link := bed.Link(primary, w.roundTrip)
	// The variants are one proxy to the primary, and share its data_dir.
	options := []testbed.Option{disk("proxy-disk", w.proxyFlush), testbed.Stopped(), testbed.SetAll(testbed.Settings{
		"upstream.application_name": "proxy",
		"upstream.slot":             "proxy",
		"upstream.tap":              bed.Link(bed.Tap("tap", primary), w.roundTrip).Addr(),
	})}
	var sides []*side
	for i, v := range variants {
		name := fmt.Sprint("proxy", i)
		binary := bed.Path(name + ".bin")
		v.build(bed, binary)
		proxy := bed.Proxy(name, link, append(slices.Clip(options), testbed.Binary(binary))...)
		options = append(options, testbed.Data(proxy.DataDir))
		sides = append(sides, &side{proxy: proxy})
	}

	for range *rounds {
		for _, s := range sides {
			w.takeTurn(primary, s)
		}
	}
	for i, s := range sides {
		benchkit.Row("%s | %s | %.0f | %s | %s | %s", w, variants[i].name, s.latency.Median(), s.latency.Spread(),
			change(sides[0].latency, s.latency), change(sides[0].cpu, s.cpu))
	}
}

func (w work) takeTurn(primary *testbed.Postgres, s *side) {
	s.proxy.Start()
	defer s.proxy.Stop()
	primary.MakeSynchronous("proxy")
	primary.Measure(testbed.Insert, w.clients, 1)
	before := testbed.CPUTime(s.proxy.PID())
	m := primary.Measure(testbed.Insert, w.clients, *seconds)
	s.cpu.Add((testbed.CPUTime(s.proxy.PID()) - before).Seconds() / m.TPS())
	s.latency.AddMicroseconds(m.Percentile(50))
}

// change compares each round with the same round of the base, which met the same noise.
func change(base, other benchkit.Samples) string {
	var ratios benchkit.Samples
	for round := range base {
		ratios.Add(other[round] / base[round])
	}
	return fmt.Sprintf("%+.1f%%", 100*(ratios.Median()-1))
}
