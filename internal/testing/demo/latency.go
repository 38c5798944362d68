package main

import (
	"fmt"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const secondsPerSide = 2

// race times one client's commits with no standby to wait for, with a stock one, and with the proxy.
// The stock standby has a link and a disk like the proxy's.
func (c *cluster) race() {
	step("Timing single commits three ways, for %d s each", secondsPerSide)
	stock := c.bed.Standby("stock", c.link, testbed.On(c.bed.Disk("stock", remoteFlush)))
	c.primary.MakeSynchronous(stock.Name)
	stock.CatchUp(c.primary)
	toStock := c.timeCommits()
	c.primary.MakeSynchronous(c.proxy.Name)
	stock.Stop()

	c.proxy.WaitUntilAhead(c.primary)
	toProxy := c.timeCommits()

	c.primary.Set("synchronous_commit", "local")
	local := c.timeCommits()
	c.primary.Set("synchronous_commit", "on")

	medians := []any{"median"}
	tails := []any{"99th percentile"}
	ratios := []any{"against local"}
	for _, m := range []testbed.Measurement{local, toStock, toProxy} {
		medians = append(medians, milliseconds(m.Percentile(50)))
		tails = append(tails, milliseconds(m.Percentile(99)))
		ratios = append(ratios, fmt.Sprintf("%.2fx", m.Percentile(50).Seconds()/local.Percentile(50).Seconds()))
	}
	table([]any{"", "local", "stock standby", "walproxy"}, medians, tails, ratios)
}

func (c *cluster) timeCommits() testbed.Measurement {
	return c.primary.Measure(testbed.Insert, 1, secondsPerSide)
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1e3) }
