package test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestCheckEstimatesWhatAheadSaves(t *testing.T) {
	bed := parallelBed(t)
	disk := bed.Disk("primary", 0)
	primary := bed.Primary("primary", smallSegments, testbed.On(disk))
	tap := bed.Tap("tap", primary)
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(tap), testbed.Ahead(), testbed.Stopped())
	requireCheck(bed, proxy.Daemon, nil, "ok +tap .*sends a horizon", "ok +ahead .*up to the round trip")
	requireCheck(bed, proxy.Daemon, testbed.Settings{"upstream.tap": nil}, "warning +ahead .*no tap")

	const measured = `ok +ahead .*saves a commit about .*flush of ([2-9]\d|\d{3,})\.\d\d ms on the primary`
	disk.SetFlushDelay(30 * time.Millisecond)
	primary.Set("track_wal_io_timing", "on")
	primary.SQL("select pg_stat_reset_shared('wal')")
	if bed.Version() >= 18 {
		primary.SQL("select pg_stat_reset_shared('io')")
	}
	primary.Measure(testbed.Insert, 1, 1)
	requireCheck(bed, proxy.Daemon, testbed.Settings{"upstream.acknowledge": nil}, measured)

	next := filepath.Join(primary.WALDir(), primary.SegmentName(primary.Flushed()+1<<20))
	bed.Must(os.Chmod(bed.WriteFile(next, ""), 0))
	requireCheck(bed, proxy.Daemon, nil, "warning +tap .*cannot read all of its wal_dir")
}

func TestCheckTakesThePrimarysFlushFromTheTapInUse(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", testbed.On(bed.Disk("primary", 5*time.Millisecond)))
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(bed.Tap("tap", primary)))
	primary.StartLoad("load", 1, 100)
	proxy.WaitFor("a measured lead", func(s testbed.Status) bool { return s.Tap.Reason != "" })
	requireCheck(bed, proxy.Daemon, nil, "ok +ahead .*saves a commit about")
}
