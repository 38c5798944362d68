package testbed

import (
	"strings"
	"testing"
	"time"
)

func TestStandbyFollowsThroughLink(t *testing.T) {
	t.Parallel()
	bed := New(t)
	primary := bed.Primary("primary")
	link := bed.Link(primary, time.Millisecond)
	standby := bed.Standby("standby", link)
	primary.MakeSynchronous("standby")

	link.Stall()
	commit := primary.GoSQL(Insert)
	primary.WaitFor("select count(*) = 1 from pg_stat_activity where wait_event = 'SyncRep'")
	link.Cut()
	standby.WaitFor("select count(*) = 0 from pg_stat_wal_receiver where status = 'streaming'")
	link.Restore()
	bed.Must(commit.Wait())

	if usual := primary.Measure(Insert, 1, 1).Percentile(50); usual < time.Millisecond {
		t.Errorf("a commit crossed the link and came back in %v", usual)
	}
	standby.CatchUp(primary)
	if got, want := standby.Digest(), primary.Digest(); got != want {
		t.Errorf("the standby has %s, the primary %s", got, want)
	}
	if link.BytesFromTarget() < 16<<20 || link.BytesToTarget() == 0 {
		t.Errorf("counted %d bytes in and %d out for a base backup", link.BytesToTarget(), link.BytesFromTarget())
	}
}

func TestDiskControlsFlushes(t *testing.T) {
	t.Parallel()
	bed := New(t)
	disk := bed.Disk("disk", 2*time.Millisecond)
	primary := bed.Primary("primary", On(disk))
	if usual := primary.Measure(Insert, 1, 1).Percentile(50); usual < 2*time.Millisecond {
		t.Errorf("a commit took %v", usual)
	}

	disk.HoldFlushes()
	commit := primary.GoSQL(Insert)
	disk.WaitForHeldFlush()
	if commit.Done() {
		t.Error("a commit returned during its flush")
	}
	disk.ReleaseFlushes()
	bed.Must(commit.Wait())

	primary.Kill()
	primary.Start()
	disk.FailFlushes(true)
	if _, err := primary.TrySQL(Insert); err == nil {
		t.Error("a commit survived a failed flush")
	}
	primary.WaitForLog("Input/output error")
}

func TestSmallDiskFillsUp(t *testing.T) {
	t.Parallel()
	bed := New(t)
	unmounted := SmallDisk{bed.Disk("unmounted", 0)}
	unmounted.knobs.Fillable.Store(true)
	for _, disk := range []SmallDisk{bed.SmallDisk("small", 4), unmounted} {
		name := strings.TrimPrefix(disk.Dir, bed.Dir+"/") + "-writer"
		disk.Fill()
		writer := bed.Spawn(name, []string{"/bin/sh", "-c", `echo text | tee "$0"`, disk.Path("file")}, On(disk.Disk))
		if writer.Wait() == 0 || !strings.Contains(writer.Log(), "No space left on device") {
			t.Errorf("%s wrote to a full disk", name)
		}
		disk.Free()
		writer.Start()
		if writer.Wait() != 0 {
			t.Errorf("%s cannot write to a freed disk", name)
		}
	}
}

func TestCrashFailsTheTest(t *testing.T) {
	t.Parallel()
	for log, crashed := range map[string]bool{
		"==================\nWARNING: DATA RACE\nWrite at": true,
		"started\npanic: runtime error":                    true,
		"fatal error: concurrent map writes":               true,
		`{"level":"error","msg":"no panic: here"}`:         false,
	} {
		if got := crashReport(log) != ""; got != crashed {
			t.Errorf("crash found in %q: %v", log, got)
		}
	}
}
