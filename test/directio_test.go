package test

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestDirectIOAndItsStatistics(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.Data(bed.RealDiskDir("proxy")),
		testbed.WithTap(bed.Tap("tap", primary)),
		testbed.Set("buffer.direct_io", true), testbed.Set("buffer.memory", "8MB"))
	primary.MakeSynchronous("proxy")
	start := proxy.CatchUp(primary).Confirmed.LSN
	tail := bed.Connect(proxy).Stream(start)
	for range 5 {
		primary.SQL(testbed.Insert)
		tail.ReadTo(primary.WriteWAL(2))
	}
	if !proxy.HasDirectFile() {
		t.Error("no segment is open with O_DIRECT")
	}
	if rate := proxy.Status().IO.HitRate; rate != 1 {
		t.Errorf("a client at the tail had a hit rate of %g", rate)
	}

	behind := bed.Connect(proxy).Stream(start)
	behind.ReadTo(tail.Next)
	io := proxy.Status().IO
	bytesOf := map[string]int64{}
	for _, op := range io.Operations {
		bytesOf[op.Who+" "+op.Op+" "+op.Source] = op.Bytes
		if op.Count == 0 || (op.Source == "file") != (op.Seconds > 0) {
			t.Errorf("every operation counts, and those on files are timed: %+v", op)
		}
	}
	sent := int64(tail.Next + behind.Next - 2*start)
	fromFile := bytesOf["client read file"]
	if _, flushed := bytesOf["writer fsync file"]; !flushed || bytesOf["writer write file"] < int64(tail.Next-start) ||
		fromFile == 0 || bytesOf["client read memory"]+fromFile < sent || io.HitRate == 1 {
		t.Errorf("after sending %d bytes: %+v", sent, io)
	}

	proxy.Kill()
	proxy.Start()
	requireSameSegments(bed, primary, proxy.WALDir())
}

// It runs alone: its mount namespace would keep another test's disk mounted through a power loss.
func TestAFileSystemThatRefusesDirectIO(t *testing.T) {
	bed := testbed.New(t)
	dir := bed.Mkdir("ramfs")
	config := bed.Proxy("proxy", bed.ReservePort(), testbed.Data(dir+"/data"),
		testbed.Set("buffer.direct_io", true), testbed.Stopped()).ConfigPath
	// A private mount namespace lets any user mount a ramfs, and takes it away again.
	run := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-c",
		`mount -t ramfs none "$0" && exec timeout 60 "$1" run --config "$2"`, dir, bed.Walproxy(), config)
	if os.Geteuid() != 0 {
		run.Args = slices.Insert(run.Args, 1, "--map-root-user")
	}
	output, err := run.CombinedOutput()
	if err == nil || !bytes.Contains(output, []byte("refuses direct I/O (O_DIRECT); turn buffer.direct_io off")) {
		t.Errorf("got %v: %s", err, output)
	}
}
