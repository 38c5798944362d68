// Command compression measures how many bytes cross a link between two proxies,
// against the WAL that pgbench writes meanwhile.
package main

import (
	"flag"
	"fmt"
	"regexp"
	"time"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const (
	clients   = 8
	roundTrip = 20 * time.Millisecond
	// Scratch space is usually memory. With flushes that cost nothing, no WAL would be early.
	flushDelay  = time.Millisecond
	wantedRatio = 4
)

var reportedRate = regexp.MustCompile(`tps = (\d+)`)

type regions struct {
	primary *testbed.Postgres
	far     *testbed.Proxy
	link    *testbed.Link
}

func main() {
	seconds := benchkit.Seconds(10)
	scale := flag.Int("scale", 10, "pgbench's scale factor")
	benchkit.Parse()

	benchkit.Run(func(bed *testbed.Bed) {
		r := start(bed, *scale)
		title := fmt.Sprintf("PostgreSQL %d, pgbench at scale %d with %d clients for %d s, %v round trip",
			bed.Version(), *scale, clients, *seconds, roundTrip)
		benchkit.Heading(title, "run", "TPS", "WAL MB", "early", "out MB", "back MB", "ratio")
		r.primary.SQL("checkpoint")
		if r.measure("default settings", *seconds) < wantedRatio {
			bed.Errorf("the link should carry at most 1/%d of the WAL", wantedRatio)
		}
		// Page images compress best, so this is the least to expect, long after a checkpoint.
		r.primary.Set("full_page_writes", "off")
		r.primary.SQL("checkpoint")
		r.measure("no full-page images", *seconds)
	})
}

func start(bed *testbed.Bed, scale int) (r regions) {
	r.primary = bed.Primary("primary", testbed.On(bed.Disk("primary", flushDelay)),
		testbed.Set("shared_buffers", "128MB"))
	r.primary.Pgbench("--initialize", fmt.Sprint("--scale=", scale))
	r.primary.SQL("checkpoint")
	near := bed.Proxy("near", r.primary, testbed.WithTap(bed.Tap("tap", r.primary)),
		testbed.On(bed.Disk("near", flushDelay)))
	r.primary.MakeSynchronous(near.Name)
	r.link = bed.Link(near, roundTrip)
	r.far = bed.Proxy("far", r.link, testbed.Set("upstream.compression", "zstd"))
	return r
}

// measure prints one run, and returns its bytes of WAL per byte that crossed either way.
func (r regions) measure(name string, seconds int) float64 {
	before := r.far.CatchUp(r.primary)
	outBefore := r.link.BytesFromTarget()
	backBefore := r.link.BytesToTarget()
	report := r.primary.Pgbench(fmt.Sprint("--client=", clients), fmt.Sprint("--time=", seconds))
	after := r.far.CatchUp(r.primary)

	wal := float64(after.Confirmed.LSN - before.Confirmed.LSN)
	early := float64(after.EarlyBytes - before.EarlyBytes)
	out := float64(r.link.BytesFromTarget() - outBefore)
	back := float64(r.link.BytesToTarget() - backBefore)
	ratio := wal / (out + back)
	benchkit.Row("%s | %s | %.2f | %.0f%% | %.2f | %.2f | %.2f",
		name, reportedRate.FindStringSubmatch(report)[1], wal/1e6, 100*early/wal, out/1e6, back/1e6, ratio)
	return ratio
}
