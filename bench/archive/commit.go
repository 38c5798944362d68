package main

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const (
	turnSeconds = 4
	// bulkScript writes 256 kB of WAL that waits for no standby, and that compresses by half.
	bulkScript = `\set from random(1, 8000000)
		set synchronous_commit = off;
		select pg_logical_emit_message(true, 'bench', substr(v, :from, 262144)) from filler`
	filler = `create table filler (v bytea); alter table filler alter v set storage external;
		insert into filler select string_agg(md5(n::text), '')::bytea from generate_series(1, 262144) n`
)

// commitLatency times one client's synchronous commits, beside a load that keeps the archiver busy.
func commitLatency(bed *testbed.Bed) {
	s3 := bed.S3("s3")
	primary := bed.Primary("primary", testbed.On(bed.Disk("primary-disk", time.Millisecond)),
		testbed.Set("max_wal_size", "8GB"))
	primary.SQL(filler)
	proxy := bed.Proxy("proxy", bed.Link(primary, time.Millisecond),
		testbed.On(bed.Disk("proxy-disk", time.Millisecond)),
		testbed.Set("buffer.keep_size", 0), testbed.ArchiveTo(s3, "main"))
	primary.MakeSynchronous("proxy")
	deprioritize(bed, s3.PID())
	with := proxy.Settings
	without := maps.Clone(proxy.Settings)
	maps.DeleteFunc(without, func(key string, _ any) bool { return strings.HasPrefix(key, "archive.") })

	benchkit.Heading("Synchronous commits, without and with archiving",
		"WAL beside", "median", "mean", "99th percentile")
	for _, rate := range []int{4, 20} {
		load := bed.Spawn(fmt.Sprint("load", rate), []string{
			"pgbench", "--no-vacuum", "--time=3600", fmt.Sprint("--rate=", 4*rate),
			"--file", bed.WriteFile("bulk.sql", bulkScript), primary.SuperuserConninfo(),
		})
		var off, on latencies
		for range *rounds {
			for _, archiving := range []bool{false, true} {
				side := &off
				proxy.Settings = without
				if archiving {
					side = &on
					proxy.Settings = with
				}
				proxy.Reload()
				proxy.WaitForArchive("the reload", func(s testbed.ArchiveStatus) bool {
					return (s.Destination != "") == archiving && s.LagBytes == 0
				})
				m := primary.Measure(testbed.Insert, 1, turnSeconds)
				side.median.AddMicroseconds(m.Percentile(50))
				side.mean.AddMicroseconds(m.Duration / time.Duration(len(m.Latencies)))
				side.p99.AddMicroseconds(m.Percentile(99))
				if s := proxy.Archive(); s.Failures > 0 || s.LagBytes > 2*segmentSize {
					bed.Fatalf("the archiver did not keep up: %+v", s)
				}
			}
		}
		if !load.Running() {
			bed.Fatalf("the load ended early")
		}
		load.Kill()
		benchkit.Row("%d MB/s | %s | %s | %s",
			rate, change(off.median, on.median), change(off.mean, on.mean), change(off.p99, on.p99))
	}
}

type latencies struct{ median, mean, p99 benchkit.Samples }

func change(off, on benchkit.Samples) string {
	return fmt.Sprintf("%.0f → %.0f µs, %+.1f%%", off.Median(), on.Median(), 100*(on.Median()/off.Median()-1))
}

// deprioritize has a process yield the cores, as a store on other hardware would.
func deprioritize(bed *testbed.Bed, pid int) {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	bed.Must(err)
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		bed.Must(err)
		bed.Must(syscall.Setpriority(syscall.PRIO_PROCESS, id, 19))
	}
}
