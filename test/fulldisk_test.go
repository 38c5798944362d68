package test

import (
	"os"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestFullDiskStopsAcknowledgementNotServing(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.SmallDisk("disk", 48)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.On(disk.Disk), testbed.Set("buffer.memory", "2MB"))
	primary.MakeSynchronous("proxy")
	standby := bed.Standby("standby", proxy)
	primary.WriteWAL(3)
	before := proxy.CatchUp(primary)

	disk.Fill()
	// Retention cannot make room within one record.
	end := primary.LSN("set synchronous_commit = local; " +
		"select pg_logical_emit_message(true, '', repeat('x', 16 << 20))")
	commit := startBlockedCommit(bed, primary)
	proxy.WaitForLog("no space left")
	bed.Connect(proxy).Stream(before.Confirmed.LSN &^ (mb - 1)).ReadTo(before.Confirmed.LSN)
	if s := proxy.Status(); commit.Done() || s.Durable.LSN >= end {
		t.Fatalf("WAL up to %s cannot have been stored: %+v", end, s)
	}

	disk.Free()
	bed.Must(commit.Wait())
	requireSameData(bed, primary, standby)
	requireSameSegments(bed, primary, proxy.WALDir())
}

func TestADeadArchiveAndAnIdleSlotDoNotFillTheDisk(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.SmallDisk("disk", 32)
	primary := quickPrimary(bed, "primary")
	options := []testbed.Option{testbed.On(disk.Disk), testbed.Set("archive.command", "false")}
	if _, size, _ := buffer.Dir(disk.Path(".")).Space(); size > 32*mb { // without the right to mount a file system
		options = append(options, testbed.Set("buffer.max_size", "16MB"))
	}
	proxy := bed.Proxy("proxy", primary, options...)
	primary.MakeSynchronous("proxy")
	bed.Connect(proxy).Row("CREATE_REPLICATION_SLOT absent PHYSICAL RESERVE_WAL")
	primary.WriteWAL(64)
	primary.SQL(testbed.Insert)
	proxy.WaitForLog("invalidated a replication slot")
	proxy.WaitForLog("the archive has a gap")
}

func TestDroppingASlotFreesAFullDisk(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.SmallDisk("disk", 48)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.On(disk.Disk), testbed.Set("buffer.keep_size", "0"))
	client := bed.Connect(proxy)
	client.Row("CREATE_REPLICATION_SLOT absent PHYSICAL RESERVE_WAL")
	primary.WriteWAL(16)
	pinned := waitForMark(bed, proxy, primary)

	if os.Geteuid() == 0 { // only a real file system gives space back
		// A running proxy would give up WAL as the disk fills, and the filler would take that room too.
		proxy.Signal(syscall.SIGSTOP)
		disk.Fill()
		proxy.Signal(syscall.SIGCONT)
	}
	client.Row("DROP_REPLICATION_SLOT absent")
	primary.WriteWAL(4)
	proxy.CatchUp(primary)
	proxy.WaitFor("the slot's WAL to go", func(s testbed.Status) bool { return s.Oldest.LSN >= pinned })
}
