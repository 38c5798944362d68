package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// directIO puts a primary with debug_io_direct = wal on a real disk, where
// a walsender must read back what was just written. From 17 on it tries the WAL buffers first.
func directIO(bed *testbed.Bed) {
	if bed.Version() < 16 {
		bed.Fatalf("debug_io_direct needs PostgreSQL 16 or later")
	}
	benchkit.Heading(fmt.Sprintf("PostgreSQL %d with debug_io_direct = wal, 4 clients committing", bed.Version()),
		"clients", "served by", "TPS", "spread", "WAL read from disk, MB/s")
	dir := bed.RealDiskDir("primary")
	bed.CopyDir(bed.Primary("seed", testbed.Stopped()).DataDir, dir)
	primary := bed.Primary("primary", testbed.Data(dir), testbed.SetAll(testbed.Settings{
		"debug_io_direct": "wal",
		"fsync":           "on",
		"max_wal_senders": 2 * fanOutClients,
		"wal_keep_size":   "1GB",
	}))
	proxy := bed.Proxy("proxy", primary, testbed.Stopped())

	for _, clients := range []int{1, 4, fanOutClients} {
		var direct, relayed readTurns
		for range *rounds {
			stop := receivers(bed, primary, clients)
			waitForClients(primary, primary, clients)
			direct.measure(bed, primary)
			stop()

			proxy.Start()
			proxy.CatchUp(primary)
			stop = receivers(bed, proxy, clients)
			waitForProxyClients(proxy, primary, clients)
			relayed.measure(bed, primary)
			stop()
			proxy.Stop()
		}
		direct.print(fmt.Sprint(clients), "the primary's walsenders")
		relayed.print("", "walproxy")
	}
}

type readTurns struct{ tps, megabytes benchkit.Samples }

func (r *readTurns) measure(bed *testbed.Bed, primary *testbed.Postgres) {
	walsenders := primary.Walsenders()
	before := diskReadBytes(bed, walsenders)
	m := primary.Measure(testbed.Insert, 4, *seconds)
	r.tps.Add(m.TPS())
	r.megabytes.Add((diskReadBytes(bed, walsenders) - before) / (1 << 20) / m.Duration.Seconds())
}

func (r *readTurns) print(clients, label string) {
	benchkit.Row("%s | %s | %.0f | %s | %.1f", clients, label, r.tps.Median(), r.tps.Spread(), r.megabytes.Median())
}

// diskReadBytes counts what the page cache could not answer.
func diskReadBytes(bed *testbed.Bed, pids []int) (sum float64) {
	for _, pid := range pids {
		content, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
		bed.Must(err)
		_, rest, _ := strings.Cut(string(content), "read_bytes: ")
		var value float64
		_, err = fmt.Sscan(rest, &value)
		bed.Must(err)
		sum += value
	}
	return sum
}
