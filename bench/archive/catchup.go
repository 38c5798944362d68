package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const segmentSize = 16 << 20

// catchUp times clients that start a pgbench database's WAL behind.
func catchUp(bed *testbed.Bed) {
	s3 := bed.S3("s3")
	primary := bed.Primary("primary", testbed.Set("max_wal_size", "4GB"), testbed.Set("synchronous_commit", "off"))
	keepNothing := testbed.SetAll(testbed.Settings{"buffer.keep_size": 0, "buffer.memory": "1MB"})
	proxies := []*testbed.Proxy{
		bed.Proxy("disk", primary, testbed.Set("buffer.memory", "1MB")),
		bed.Proxy("near", primary, keepNothing, testbed.ArchiveTo(s3, "main")),
		bed.Proxy("far", primary, keepNothing, testbed.ArchiveTo(bed.Link(s3, 20*time.Millisecond), "main")),
	}
	backup := bed.BaseBackup("backup", primary)
	start := primary.Barrier() / segmentSize * segmentSize
	before := primary.SegmentName(start)
	primary.Pgbench("--initialize", "--scale=10", "--init-steps=dtGvp", "--quiet")
	primary.SQL("checkpoint")
	primary.Pgbench("--no-vacuum", "--protocol=prepared", "--client=2", "--transactions=10000")
	end := primary.Barrier()
	for _, proxy := range proxies[1:] {
		proxy.ArchiveAll(primary)
		proxy.WaitFor("old WAL to leave the disk", func(s testbed.Status) bool {
			return s.Oldest.LSN+segmentSize > end
		})
	}
	var stored int
	keys := s3.Keys("main/wal/")
	for _, key := range keys {
		stored += len(s3.Get(key))
	}
	megabytes := float64(end-start) / (1 << 20)
	benchkit.Heading(fmt.Sprintf("Catching up on %.0f MB of WAL, which takes %d MB in S3", megabytes, stored>>20),
		"client", "from disk", "from S3", "ratio", "from S3, 20 ms away", "ratio")

	// Each client prepares itself in dir, and returns the work to time and a way to end it.
	for _, client := range []struct {
		name    string
		prepare func(dir string, from *testbed.Proxy) (run, stop func())
	}{
		{"a standby, to the end of replay", func(dir string, from *testbed.Proxy) (run, stop func()) {
			bed.CopyDir(backup, dir)
			standby := bed.Standby(filepath.Base(dir), from, testbed.Data(dir),
				testbed.Set("shared_buffers", "256MB"), testbed.Stopped())
			return func() {
				standby.Start()
				standby.WaitFor(fmt.Sprintf("select pg_last_wal_replay_lsn() >= '%s'", end))
			}, standby.Kill
		}},
		{"`pg_receivewal --no-sync`", func(dir string, from *testbed.Proxy) (run, stop func()) {
			bed.Mkdir(filepath.Base(dir))
			// It resumes after this segment.
			bed.Must(os.Truncate(bed.WriteFile(filepath.Join(dir, before), ""), segmentSize))
			return func() {
				bed.Run("pg_receivewal", "--dbname", testbed.Conninfo(from), "--directory", dir,
					"--no-sync", "--no-loop", "--endpos", end.String())
			}, func() {}
		}},
		{"a client that discards the bytes", func(_ string, from *testbed.Proxy) (run, stop func()) {
			client := bed.Connect(from)
			return func() { client.Stream(start).ReadTo(end) }, client.Close
		}},
	} {
		speeds := make([]benchkit.Samples, len(proxies))
		for round := range *rounds {
			for i, proxy := range proxies {
				dir := bed.Path(fmt.Sprint("from-", proxy.Name, round))
				run, stop := client.prepare(dir, proxy)
				began := time.Now()
				run()
				speeds[i].Add(megabytes / time.Since(began).Seconds())
				stop()
				bed.Must(os.RemoveAll(dir))
			}
		}
		disk := speeds[0].Median()
		near := speeds[1].Median()
		far := speeds[2].Median()
		benchkit.Row("%s | %.0f MB/s | %.0f MB/s | %.2f | %.0f MB/s | %.2f",
			client.name, disk, near, near/disk, far, far/disk)
	}
}
