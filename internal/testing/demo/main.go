// Command demo runs walproxy's main job on loopback: a primary under pgbench,
// the tap, the proxy as its synchronous standby, and three stock standbys. It
// ends by timing commits with and without the proxy.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// Scratch space is usually memory. These delays stand for a primary on a network
// volume, and a proxy with a local SSD in another zone.
const (
	primaryFlush = 2 * time.Millisecond
	remoteFlush  = 200 * time.Microsecond
	roundTrip    = time.Millisecond
)

type cluster struct {
	bed      *testbed.Bed
	primary  *testbed.Postgres
	link     *testbed.Link // to the primary
	proxy    *testbed.Proxy
	standbys []*testbed.Postgres
}

func main() {
	keep := flag.Bool("keep", false, "leave everything running, and print how to connect")
	seconds := flag.Int("seconds", 5, "how long pgbench runs")
	flag.Parse()

	succeeded := testbed.Run(func(bed *testbed.Bed) {
		if *keep {
			bed.Detach()
		}
		c := start(bed)
		c.load(*seconds)
		c.compare()
		c.race()
		if *keep {
			c.printHowToConnect()
		}
	})
	if !succeeded {
		os.Exit(1)
	}
}

func step(format string, args ...any) { fmt.Printf("\n== "+format+"\n", args...) }

func start(bed *testbed.Bed) *cluster {
	step("Starting PostgreSQL %d, the tap, and the proxy with upstream.acknowledge: ahead", bed.Version())
	fmt.Printf("   A flush takes %v on the primary and %v on the proxy, and a round trip %v.\n\n",
		primaryFlush, remoteFlush, roundTrip)
	c := &cluster{bed: bed}
	c.primary = bed.Primary("primary", testbed.On(bed.Disk("primary", primaryFlush)))
	c.link = bed.Link(c.primary, roundTrip)
	tap := bed.Tap("tap", c.primary)
	c.proxy = bed.Proxy("walproxy", c.link, testbed.WithTap(bed.Link(tap, roundTrip)), testbed.Ahead(),
		testbed.On(bed.Disk("proxy", remoteFlush)))
	c.primary.MakeSynchronous(c.proxy.Name)
	table([]any{"primary", c.primary.Addr()}, []any{"tap", tap.Addr()}, []any{"proxy", c.proxy.Addr()})

	step("Cloning three standbys through the proxy")
	for _, name := range []string{"standby1", "standby2", "standby3"} {
		standby := bed.Standby(name, c.proxy)
		c.standbys = append(c.standbys, standby)
		table([]any{name, standby.Addr()})
	}
	return c
}

func (c *cluster) load(seconds int) {
	step("Running pgbench for %d s; every commit waits for the proxy", seconds)
	c.primary.Pgbench("--initialize")
	before := c.proxy.CatchUp(c.primary)
	printPgbench(c.primary.Pgbench("--client=4", fmt.Sprint("--time=", seconds)))

	for _, standby := range c.standbys {
		standby.CatchUp(c.primary)
	}
	end := c.proxy.CatchUp(c.primary).Confirmed.LSN
	after := c.proxy.WaitFor("everyone to report", func(s testbed.Status) bool {
		reported := s.Acknowledged.LSN
		for _, standby := range c.standbys {
			reported = min(reported, s.Client(standby.Name).Replay.LSN)
		}
		return reported >= end
	})
	printPositions(after)
	printEarlyShare(before, after)
}

func (c *cluster) compare() {
	step("Comparing every table's rows with the primary's")
	want := c.primary.Digest()
	for _, standby := range c.standbys {
		if got := standby.Digest(); got != want {
			c.bed.Fatalf("%s has\n%s\nbut the primary has\n%s", standby.Name, got, want)
		}
		fmt.Printf("   %s equals the primary\n", standby.Name)
	}
	fmt.Printf("   walsenders on the primary: %d\n", len(c.primary.Walsenders()))
}
