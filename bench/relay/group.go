package main

import (
	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// groups compares ANY 2 of three with one standby alone: for a commit, and for the primary's host.
func groups() {
	benchkit.Heading("One standby and three, with CPU in µs a commit", delays, "commits wait for",
		"median µs (p99)", "spread", "walsenders' CPU", "tap's CPU", "together")
	for _, tls := range []bool{false, true} {
		c := commitCase{primaryFlush: 2 * ms, remoteFlush: ms / 5, roundTrip: ms, clients: 1, tls: tls}
		benchkit.Run(c.runGroups)
	}
}

func (c commitCase) runGroups(bed *testbed.Bed) {
	s := newSetting(bed, c)
	sides := []*side{
		s.stock("one stock standby", 1),
		s.stock("2 of 3 stock standbys", 3),
		s.proxies("one proxy", 1, "ahead"),
		s.proxies("2 of 3 proxies", 3, "ahead"),
	}
	s.compare(sides...)
	for _, side := range sides {
		walsenders := side.walsenderCPU.Median()
		tap := side.tapCPU.Median()
		benchkit.Row("%s | %s | %s | %s | %.0f | %.0f | %.0f",
			c, side.label, side.latency(), side.median.Spread(), walsenders, tap, walsenders+tap)
	}
}
