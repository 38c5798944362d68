package test

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// damageFile removes a file, or cuts it or flips a bit at an offset.
func damageFile(bed *testbed.Bed, path, how string, offset int64) {
	bed.Helper()
	switch how {
	case "missing":
		bed.Must(os.Remove(path))
	case "truncated":
		bed.Must(os.Truncate(path, offset))
	default:
		content := readFile(bed, path, "")
		content[offset] ^= 1
		bed.WriteFile(path, string(content))
	}
}

// runRepair runs as the test's own user, which may be root, and requires its output to match each pattern.
func runRepair(bed *testbed.Bed, proxy *testbed.Proxy, patterns ...string) {
	bed.Helper()
	repair := exec.Command(bed.Walproxy(), "repair", "--config", proxy.ConfigPath)
	repair.Env = []string{"GORACE=atexit_sleep_ms=0"}
	output, err := repair.CombinedOutput()
	for _, pattern := range append(patterns, "The proxy can start") {
		if err != nil || !regexp.MustCompile(pattern).Match(output) {
			bed.Fatalf("repair ended with %v, and should have said %q:\n%s", err, pattern, output)
		}
	}
	owner := func(path string) uint32 {
		info, err := os.Lstat(path)
		bed.Must(err)
		return info.Sys().(*syscall.Stat_t).Uid
	}
	bed.Must(filepath.WalkDir(proxy.DataDir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && owner(path) != owner(proxy.DataDir) {
			bed.Errorf("%s has changed owner", path)
		}
		return err
	}))
}

func requireRefusedStart(bed *testbed.Bed, proxy *testbed.Proxy, file string) {
	bed.Helper()
	earlier := len(proxy.Log())
	proxy.Launch()
	status, log := proxy.Wait(), proxy.Log()[earlier:]
	if status != 1 || !regexp.MustCompile(file+`\S* is damaged.*walproxy repair`).MatchString(log) {
		bed.Fatalf("with %s damaged, the proxy ended with status %d:\n%s", file, status, log)
	}
}

func TestRepairUnderARealStandby(t *testing.T) {
	bed := parallelBed(t)
	first := bed.Primary("first", smallSegments, keepWAL)
	primary := bed.Standby("primary", first, keepWAL)
	primary.Promote()
	first.Kill()
	proxy := bed.Proxy("proxy", primary, testbed.Set("buffer.memory", "1MB"))
	bed.Connect(proxy).Row("CREATE_REPLICATION_SLOT standby PHYSICAL RESERVE_WAL")
	standby := bed.Standby("standby", proxy, testbed.Set("primary_slot_name", "standby"))
	_, err := proxy.CLI("repair")
	requireFailure(bed, err, "stop the proxy first.*in use")
	standby.Stop()

	behind := primary.SwitchWAL()
	primary.WriteWAL(4)
	primary.SQL(testbed.Insert)
	current := "wal/" + primary.SegmentName(primary.SwitchWAL()) + ".partial"
	waitForMark(bed, proxy, primary)
	bed.Until("the last complete segment to be sealed", func() bool {
		current := primary.SegmentName(segmentStart(primary.Flushed(), mb))
		_, err := os.Stat(filepath.Join(proxy.DataDir, "sums", current))
		return err == nil
	})
	proxy.Stop()
	stored := func(name string) string { return filepath.Join(proxy.DataDir, name) }

	// Damage to an old segment stops only those who need it.
	flipped := primary.SegmentName(behind)
	cut := primary.SegmentName(behind + mb)
	missing := primary.SegmentName(behind + 2*mb)
	damageFile(bed, stored("wal/"+flipped), "flipped", 100_000)
	damageFile(bed, stored("wal/"+cut), "truncated", 100_000)
	damageFile(bed, stored("wal/"+missing), "missing", 0)
	proxy.Start()
	for i, name := range []string{flipped, cut, missing} {
		from := segmentStart(behind, mb) + pglogrepl.LSN(i)*mb + 100_000
		requireError(bed, bed.Connect(proxy).Ask("START_REPLICATION %s", from).Error, "XX001", name)
		proxy.WaitForLog(name + " is damaged")
	}
	proxy.Stop()
	runRepair(bed, proxy, flipped+" is damaged.*\n.*from 0/[0-9A-F]+10000 to 0/[0-9A-F]+20000 cannot be served",
		cut+" is damaged", missing+" is damaged")
	for _, name := range []string{flipped, cut, missing} {
		bed.WriteFile(stored("wal/"+name), string(readFile(bed, primary.WALDir(), name)))
	}
	damageFile(bed, stored("sums/"+cut), "truncated", 30)
	runRepair(bed, proxy, "sums/"+cut+" is damaged.*\n *Rebuilt")

	for _, c := range []struct {
		file, how string
		offset    int64
		outcome   string
	}{
		{"slots", "flipped", 15, "standby, walproxy_repair"},
		{"catalog", "missing", 0, "Rebuilt"},
		{"wal/00000002.history", "flipped", 6, "Restored"},
		{current, "flipped", 60, "Moved the mark back"},
		{"mark", "truncated", 100, "fence may have been lost"},
	} {
		damageFile(bed, stored(c.file), c.how, c.offset)
		requireRefusedStart(bed, proxy, c.file)
		damaged, _ := os.ReadFile(stored(c.file))
		runRepair(bed, proxy, c.file+" is damaged.*\n.*"+c.outcome)
		kept, _ := filepath.Glob(stored("set-aside/repair-*/" + c.file))
		if c.how != "missing" && (len(kept) == 0 || !bytes.Equal(readFile(bed, kept[len(kept)-1], ""), damaged)) {
			t.Errorf("%s was not set aside as it was: %s", c.file, strings.Join(kept, " "))
		}
	}
	runRepair(bed, proxy, "^Found no damage")
	proxy.Start()
	standby.Start()
	requireSameData(bed, primary, standby)
	requireSameSegments(bed, primary, proxy.WALDir())
}

// The log's own test checks every byte of this directory.
func TestFormat1DataDirServesWithoutItsUpstream(t *testing.T) {
	bed := parallelBed(t)
	dir := bed.Mkdir("stored")
	archive := bed.WriteFile("format-1.tar.gz",
		string(readFile(bed, bed.ModuleRoot(), "buffer/testdata/format-1.tar.gz")))
	bed.Run("/bin/tar", "-xzf", archive, "-C", dir)
	proxy := bed.Proxy("proxy", bed.ReservePort(), testbed.Data(dir))
	s := proxy.Status()
	client := bed.Connect(proxy)
	if s.Timeline != 3 || s.Confirmed.LSN != 0xF0D9E8 || s.Durable.LSN != 0xF0DAE8 ||
		s.LostCommits != 3 || s.Slot("kept").Restart.LSN != 0xB00000 {
		t.Errorf("the status is %+v", s)
	}
	if version := client.Parameters["server_version"]; version != "18.6" {
		t.Errorf("server_version is %q", version)
	}
	proxy.Stop()

	damageFile(bed, filepath.Join(dir, "cluster"), "flipped", 30)
	damageFile(bed, filepath.Join(dir, "wal/00000002.history"), "missing", 0)
	runRepair(bed, proxy, "cluster is damaged", "00000002.history is damaged.*\n *Restored")
	proxy.Start()
	client = bed.Connect(proxy)
	version, size := client.Parameters["server_version"], client.Row("SHOW wal_segment_size")[0]
	if version != "18.0" || size != "1MB" {
		t.Errorf("after the repair, server_version is %q and wal_segment_size %q", version, size)
	}
	client.Stream(s.Oldest.LSN).ReadTo(s.Confirmed.LSN)
	proxy.Stop()

	damageFile(bed, filepath.Join(dir, "wal/00000003.history"), "truncated", 9)
	_, err := proxy.CLI("repair")
	requireFailure(bed, err, "00000003.history is damaged.*put one in its place")
}
