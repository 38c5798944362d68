package test

import (
	"os"
	"testing"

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
	end := primary.WriteWAL(16) // more than is prepared ahead, or fits in memory
	commit := startBlockedCommit(bed, primary)
	proxy.WaitForLog("no space left")
	bed.Connect(proxy).Stream(before.Oldest.LSN).ReadTo(before.Confirmed.LSN)
	if s := proxy.Status(); commit.Done() || s.Durable.LSN >= end {
		t.Fatalf("WAL up to %s cannot have been stored: %+v", end, s)
	}

	disk.Free()
	bed.Must(commit.Wait())
	requireSameData(bed, primary, standby)
	requireSameSegments(bed, primary, proxy.WALDir())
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
		disk.Fill()
	}
	client.Row("DROP_REPLICATION_SLOT absent")
	primary.WriteWAL(4)
	proxy.CatchUp(primary)
	proxy.WaitFor("the slot's WAL to go", func(s testbed.Status) bool { return s.Oldest.LSN >= pinned })
}
