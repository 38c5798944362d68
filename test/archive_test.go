package test

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestStandbyFarBehindCatchesUpFromS3(t *testing.T) {
	bed := parallelBed(t)
	s3 := bed.S3("s3")
	primary := bed.Primary("primary", keepWAL)
	// The race detector would take a minute over this much WAL. The other tests have it.
	proxy := bed.Proxy("proxy", primary, testbed.ArchiveTo(s3, "main"), testbed.WithoutRace(),
		testbed.Set("buffer.keep_size", "32MB"), testbed.Set("buffer.memory", "8MB"))
	standby := bed.Standby("standby", proxy, testbed.Stopped())
	start := primary.SwitchWAL()
	primary.SQL("insert into t select md5(n::text) from generate_series(1, 20000) n")
	primary.WriteWAL(200)
	primary.SQL(testbed.Insert)
	proxy.ArchiveAll(primary)
	proxy.WaitFor("old WAL to leave the disk", func(s testbed.Status) bool {
		return s.Confirmed.LSN-s.Oldest.LSN <= 48*mb
	})

	standby.Start()
	requireSameData(bed, primary, standby)
	client := proxy.Status().Client("standby")
	served := proxy.Archive().ServedBytes
	if served < 160*mb || client.DiskBytes == 0 || client.MemoryBytes == 0 {
		t.Errorf("%d bytes came from S3, and the rest as in %+v", served, client)
	}
	if streams := strings.Count(standby.Log(), "started streaming WAL"); streams != 1 {
		t.Errorf("the standby needed %d streams", streams)
	}
	if peak := proxy.PeakMemory(); peak > 256*mb {
		t.Errorf("the proxy grew to %d MB", peak/mb)
	}

	name := primary.SegmentName(start)
	if got, _ := restoreFromArchive(bed, proxy, name); !bytes.Equal(got, readFile(bed, primary.WALDir(), name)) {
		t.Errorf("the restored %s differs from the primary's", name)
	}
	requireRestoreStatus(bed, proxy, primary.SegmentName(primary.Barrier()), 1)
	requireRestoreStatus(bed, proxy, "00000002.history", 1)
	requireRestoreStatus(bed, proxy, "--mistyped", 200)
	for _, args := range [][]string{{name}, {name, "out"}, {name, "out", "--config", "missing.yaml"}} {
		_, err := bed.TryRun(bed.Walproxy(), append([]string{"restore"}, args...)...)
		requireFailure(bed, err, "exit status 200")
	}

	t.Log("an object is corrupted, and then lost")
	streamError := func() error {
		return bed.Connect(proxy).Ask("START_REPLICATION %s", segmentStart(start, defaultSegment)).Error
	}
	stored := s3.Get(archivedKey(name))
	stored[100]++
	s3.Put(archivedKey(name), stored)
	requireError(bed, streamError(), "XX001", "s3://archive/"+archivedKey(name)+" is damaged")
	requireRestoreStatus(bed, proxy, name, 200)
	requireArchiveMetrics(bed, proxy, "corrupt_objects 1", "read_failures_total 1")
	s3.Delete(archivedKey(name))
	requireError(bed, streamError(), "58P01", name+" has already been removed")
	requireArchiveFindings(bed, proxy, "error archive s3://archive/"+archivedKey(name)+" is damaged",
		fmt.Sprint("warning archive the archive lacks the WAL from ", segmentStart(start, defaultSegment)))
	s3.Kill()
	requireRestoreStatus(bed, proxy, "00000002.history", 200)
}

func TestArchiveThroughOutagesAndCrashes(t *testing.T) {
	bed := parallelBed(t)
	s3 := bed.S3("s3")
	gateway := bed.Gateway(s3)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	disk := bed.QuotaDisk("disk")
	proxy := bed.Proxy("proxy", primary, testbed.On(disk.Disk), testbed.ArchiveTo(gateway, "main"),
		testbed.SetAll(testbed.Settings{
			"buffer.keep_size":   0,
			"buffer.memory":      "1MB",
			"buffer.max_size":    "12MB",
			"archive.s3.timeout": "1h",
		}))
	primary.MakeSynchronous("proxy")
	first := segmentStart(primary.Barrier(), mb)
	primary.WriteWAL(2)
	before := proxy.ArchiveAll(primary).Archived.LSN
	proxy.WaitFor("archived WAL to leave the disk", func(s testbed.Status) bool { return s.Oldest.LSN > first })

	t.Log("the store hangs, which holds up only a client that needs it")
	asked := make(chan struct{}, 1)
	gateway.SetFault(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if strings.HasSuffix(r.URL.Path, ".zst") && len(asked) == 0 {
			asked <- struct{}{}
		}
		testbed.Hang(w, r, nil)
	})
	tail := bed.Connect(proxy).Stream(before)
	laggard := bed.Connect(proxy).Stream(first)
	bed.Until("the laggard's request", func() bool { return len(asked) > 0 })
	primary.WriteWAL(4)
	primary.SQL(testbed.Insert)
	tail.ReadTo(waitForMark(bed, proxy, primary))
	tail.Close()
	laggard.Cancel()
	requireFailure(bed, laggard.ReadReply().Error, "cancel")

	t.Log("the proxy crashes, and finds the store full")
	proxy.Kill()
	gateway.SetFault(testbed.S3Error(http.StatusInsufficientStorage, "StorageFull"))
	proxy.Start()
	failing := proxy.WaitForArchive("failures", func(s testbed.ArchiveStatus) bool {
		return s.Failures > 1 && s.LagBytes >= 4*mb
	})
	oldest := proxy.Status().Oldest.LSN
	if failing.Archived.LSN != before || oldest > before || !strings.Contains(failing.Error, "StorageFull") {
		t.Errorf("WAL from %s on was not archived, but the oldest is at %s: %+v", before, oldest, failing)
	}
	requireArchiveMetrics(bed, proxy, "failing 1", "last_gap_timestamp_seconds 0")
	requireArchiveFindings(bed, proxy, "error archive archiving fails")

	t.Log("the store comes back when the disk is full, which only archiving can cure")
	disk.Fill()
	gateway.SetFault(nil)
	proxy.WaitFor("archived WAL to leave the disk", func(s testbed.Status) bool { return s.Oldest.LSN >= before+3*mb })
	disk.Free()

	t.Log("a second proxy shares the prefix")
	second := bed.Proxy("second", primary, testbed.ArchiveTo(s3, "main"))
	primary.WriteWAL(3)
	end := proxy.ArchiveAll(primary).Archived.LSN
	s := second.WaitForArchive("the second proxy", func(s testbed.ArchiveStatus) bool { return s.Archived.LSN >= end })
	if s.Failures > 0 {
		t.Errorf("sharing failed: %+v", s)
	}
	second.Stop()
	var got, want bytes.Buffer
	for sink, from := range map[*bytes.Buffer]testbed.Endpoint{&got: proxy, &want: primary} {
		stream := bed.Connect(from).Stream(first)
		stream.Sink = sink
		stream.ReadTo(end)
		stream.Close()
	}
	if !bytes.Equal(got.Bytes()[:end-first], want.Bytes()[:end-first]) {
		t.Error("the WAL served from the archive differs from the primary's")
	}

	t.Log("another cluster is refused")
	keys := s3.Keys("main/")
	stranger := bed.Primary("stranger", smallSegments, testbed.OtherCluster())
	intruder := bed.Proxy("intruder", stranger, testbed.ArchiveTo(s3, "main"))
	intruder.WaitForArchive("a refusal", func(s testbed.ArchiveStatus) bool {
		return strings.Contains(s.Error, "another cluster")
	})
	requireArchiveFindings(bed, intruder, "error archive s3://archive/main belongs to another cluster")
	if now := s3.Keys("main/"); !slices.Equal(now, keys) {
		t.Errorf("the prefix had %q and has %q", keys, now)
	}
	intruder.Stop()

	t.Log("the store hangs until buffer.max_size is reached")
	gateway.SetFault(testbed.Hang)
	primary.WriteWAL(14)
	primary.SQL(testbed.Insert)
	proxy.WaitForLog(`"error".*the archive has a gap`)
	primary.Set("wal_keep_size", 0) // or the gap would be filled from there
	primary.SQL("select pg_drop_replication_slot('second')")
	removeOldWAL(bed, primary, end)
	proxy.Stop()
	gateway.SetFault(nil)
	proxy.Start()
	if s := proxy.ArchiveAll(primary); len(s.Gaps) != 1 || s.Gaps[0].From.LSN != end {
		t.Errorf("want one gap, from %s: %+v", end, s)
	}
	requireArchiveMetrics(bed, proxy, "failing 0", "last_gap_timestamp_seconds 1")
	requireArchiveFindings(bed, proxy, fmt.Sprint("error archive the WAL from ", end))
	if strings.Contains(proxy.Log(), testbed.Password) {
		t.Error("the secret key is in the log")
	}
}
