package main

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const (
	turnSeconds = 4
	// bulkScript writes 256 kB of WAL that waits for no standby, and that compresses by half.
	bulkScript = `\set from random(1, 8000000)
		set synchronous_commit = off; select pg_logical_emit_message(true, 'bench', substr(v, :from, 262144)) from filler`
	filler = `create table filler (v bytea); alter table filler alter v set storage external;
		insert into filler select string_agg(md5(n::text), '')::bytea from generate_series(1, 262144) n`
)

// commitLatency times one client's synchronous commits, beside a load that keeps the archiver busy.
func commitLatency(bed *testbed.Bed) {
	s3 := bed.S3("s3")
	primary := bed.Primary("primary", testbed.On(bed.Disk("primary-disk", time.Millisecond)), testbed.Set("max_wal_size", "8GB"))
	primary.SQL(filler)
	proxy := bed.Proxy("proxy", bed.Link(primary, time.Millisecond), testbed.On(bed.Disk("proxy-disk", time.Millisecond)),
		testbed.Set("buffer.keep_size", 0), testbed.ArchiveTo(s3, "main"))
	primary.MakeSynchronous("proxy")
	deprioritize(bed, s3.PID())
	with, without := proxy.Settings, maps.Clone(proxy.Settings)
	maps.DeleteFunc(without, func(key string, _ any) bool { return strings.HasPrefix(key, "archive.") })

	fmt.Print("\nSynchronous commits, without and with archiving\n\n| WAL beside | median | mean | 99th percentile |\n|-|-|-|-|\n")
	for _, rate := range []int{4, 20} {
		load := bed.Spawn(fmt.Sprint("load", rate), []string{
			"pgbench", "--no-vacuum", "--time=3600", fmt.Sprint("--rate=", 4*rate), "--file", bed.WriteFile("bulk.sql", bulkScript), primary.SuperuserConninfo(),
		})
		var figures [3][2][]float64
		for range *rounds {
			for side, settings := range []testbed.Settings{without, with} {
				proxy.Settings = settings
				proxy.Reload()
				proxy.WaitForArchive("the reload", func(s testbed.ArchiveStatus) bool { return (s.Destination != "") == (side == 1) && s.LagBytes == 0 })
				m := primary.Measure(testbed.Insert, 1, turnSeconds)
				for i, d := range []time.Duration{m.Percentile(50), m.Duration / time.Duration(len(m.Latencies)), m.Percentile(99)} {
					figures[i][side] = append(figures[i][side], float64(d.Microseconds()))
				}
				if s := proxy.Archive(); s.Failures > 0 || s.LagBytes > 2*segmentSize {
					bed.Fatalf("the archiver did not keep up: %+v", s)
				}
			}
		}
		if !load.Running() {
			bed.Fatalf("the load ended early")
		}
		load.Kill()
		fmt.Printf("| %d MB/s |", rate)
		for _, figure := range figures {
			off, on := median(figure[0]), median(figure[1])
			fmt.Printf(" %.0f → %.0f µs, %+.1f%% |", off, on, 100*(on/off-1))
		}
		fmt.Println()
	}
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
