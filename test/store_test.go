package test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestSegmentSizes(t *testing.T) {
	t.Parallel()
	for _, megabytes := range []int{1, 64} {
		size := fmt.Sprint(megabytes, "MB")
		t.Run(size, func(t *testing.T) {
			bed := parallelBed(t)
			primary := bed.Primary("primary", keepWAL, slowDisk(bed),
				testbed.Initdb(fmt.Sprint("--wal-segsize=", megabytes)),
				testbed.Set("min_wal_size", "128MB"))
			proxy := bed.Proxy("proxy", primary, testbed.WithTap(bed.Tap("tap", primary)))
			receiver := bed.ReceiveWAL("receiver", proxy)
			receiver.WaitForLog("starting log streaming")
			if got := bed.Connect(proxy).Row("SHOW wal_segment_size")[0]; got != size {
				t.Errorf("wal_segment_size is %s", got)
			}

			primary.WriteWAL(3)
			requireSameSegments(bed, primary, proxy.WALDir(), receiver.Dir)
			requireEarlyBytes(bed, primary, proxy)

			proxy.Kill()
			proxy.Start()
			proxy.CatchUp(primary)
			bed.Run("pg_waldump", "--quiet", "--path", proxy.WALDir(), finishedSegments(bed, proxy.WALDir())[0])
		})
	}
}

func TestOnlyReadersBehindTheRingTouchTheDisk(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.Set("buffer.memory", "4MB"))
	start := proxy.CatchUp(primary).Confirmed.LSN

	var fromMemory, fromDisk bytes.Buffer
	tail := bed.Connect(proxy, "application_name=tail").Stream(start)
	tail.Sink = &fromMemory
	for range 10 {
		tail.ReadTo(primary.WriteWAL(1))
	}
	late := bed.Connect(proxy, "application_name=late").Stream(start)
	late.Sink = &fromDisk
	late.ReadTo(tail.Next)

	if !bytes.HasPrefix(fromDisk.Bytes(), fromMemory.Bytes()) {
		t.Error("the files and the ring hold different bytes")
	}
	s := proxy.WaitFor("both clients' reads to be counted", func(s testbed.Status) bool {
		return s.Client("tail").MemoryBytes >= 10*mb && s.Client("late").DiskBytes >= 5*mb
	})
	if read := s.Client("tail").DiskBytes; read != 0 {
		t.Errorf("a client at the tail read %d bytes from disk", read)
	}
}

func TestRetention(t *testing.T) {
	bed := parallelBed(t)
	const keep, limit = 4 * mb, 16 * mb
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.Set("buffer.memory", "1MB"),
		testbed.Set("buffer.keep_size", "4MB"), testbed.Set("buffer.max_size", "16MB"))
	client := bed.Connect(proxy)
	first := proxy.CatchUp(primary).Oldest.LSN
	waitForPruning := func() testbed.Status {
		waitForMark(bed, proxy, primary)
		return proxy.WaitFor("pruning down to keep_size", func(s testbed.Status) bool {
			return s.Confirmed.LSN-s.Oldest.LSN <= keep+2*mb && len(finishedSegments(bed, proxy.WALDir())) <= keep/mb+2
		})
	}

	primary.WriteWAL(8)
	s := waitForPruning()
	if s.Confirmed.LSN-s.Oldest.LSN < keep {
		t.Errorf("less than keep_size is left: %+v", s)
	}
	kept := client.Stream(s.Confirmed.LSN - keep)
	kept.ReadTo(s.Confirmed.LSN)
	kept.End() // or its position would be retained
	requireError(bed, client.Ask("START_REPLICATION %s", first).Error, "58P01",
		"segment [0-9A-F]{24} has already been removed")

	client.Row("CREATE_REPLICATION_SLOT laggard PHYSICAL RESERVE_WAL")
	pinned := proxy.Status().Slot("laggard").Restart.LSN
	primary.WriteWAL(8)
	waitForMark(bed, proxy, primary)
	if s := proxy.Status(); s.Oldest.LSN > pinned || s.Slot("laggard").Invalidated {
		t.Fatalf("a slot within max_size lost its WAL at %s: %+v", pinned, s)
	}

	primary.WriteWAL(limit / mb)
	proxy.WaitFor("the slot to be invalidated", func(s testbed.Status) bool { return s.Slot("laggard").Invalidated })
	proxy.WaitForLog(`"(warn|error)".*laggard`)
	waitForPruning()
	proxy.Kill()
	proxy.Start()
	if slot := proxy.Status().Slot("laggard"); !slot.Invalidated {
		t.Errorf("after a crash the slot is %+v", slot)
	}
	requireError(bed, bed.Connect(proxy).Ask("START_REPLICATION SLOT laggard %s", pinned).Error, "58P01", "removed")
}
