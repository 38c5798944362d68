package main

import (
	"fmt"
	"os"
	"time"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const gapMegabytes = 1024

// fillGap times a proxy that starts far behind: while its primary has the WAL, and once only a peer has.
func fillGap(bed *testbed.Bed) {
	primary := bed.Primary("primary", testbed.Set("max_wal_size", "64MB"))
	options := testbed.SetAll(testbed.Settings{
		"users": testbed.Users(testbed.Settings{"admin": true}), "buffer.keep_size": "2GB",
	})
	peer := bed.Proxy("peer", primary, options)
	proxy := bed.Proxy("proxy", primary, options, testbed.Stopped())
	proxy.Settings["group.conninfo"] = testbed.MultiHostConninfo([]testbed.Endpoint{peer, proxy})
	proxy.Start()
	proxy.CatchUp(primary)
	proxy.Stop()
	behind := bed.Path("behind")
	bed.CopyDir(proxy.DataDir, behind)
	primary.SQL("select pg_copy_physical_replication_slot('proxy', 'keep')")
	primary.WriteWAL(gapMegabytes)
	end := peer.CatchUp(primary).Confirmed.LSN

	measure := func() (speed, memory benchkit.Samples) {
		for range *rounds {
			bed.Must(os.RemoveAll(proxy.DataDir))
			bed.CopyDir(behind, proxy.DataDir)
			began := time.Now()
			proxy.Start()
			proxy.WaitFor("the end", func(s testbed.Status) bool { return s.Acknowledged.LSN >= end })
			speed.Add(gapMegabytes / time.Since(began).Seconds())
			memory.Add(float64(proxy.PeakMemory() >> 20))
			proxy.Stop()
		}
		return speed, memory
	}
	direct, directMemory := measure()
	// The WAL cannot come back, so here the sides do not take turns.
	primary.SQL("select pg_drop_replication_slot('keep')")
	primary.SQL("checkpoint")
	filled, filledMemory := measure()
	proxy.WaitForLog("filling a gap")

	benchkit.Heading(fmt.Sprintf("A proxy that is %d MB behind, until it has acknowledged all", gapMegabytes),
		"source", "speed", "ratio", "peak memory")
	benchkit.Row("the walsender | %.0f MB/s | | %.0f MB", direct.Median(), directMemory.Median())
	benchkit.Row("another proxy | %.0f MB/s | %.2f | %.0f MB",
		filled.Median(), filled.Median()/direct.Median(), filledMemory.Median())
}
