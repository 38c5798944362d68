package buffer

// A script in testdata/recovery has a command on each line, and after "=>" what
// the command must print. Each starts with a new log at 0/1000, whose segments
// have 0x400 bytes and whose pages have 0x100.
//
//	commit N   the primary writes N commits, and prints where its WAL ends
//	switch     the primary ends its segment, and prints where the switch ends
//	send       the walsender delivers all that the primary has written
//	tap        the tap delivers it
//	flush      the log flushes its WAL
//	mark       the log stores its mark
//	seal       the log maintains its files, and stores the mark again
//	flip LSN   a byte of WAL goes bad on the disk; only restart may follow
//	restart    the power fails, and the log opens again and prints its positions

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestRecoveryScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/recovery/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { startFixture(t).runScript(path) })
	}
}

func (f *fixture) runScript(path string) {
	script, err := os.ReadFile(path)
	f.must(err)
	for i, line := range strings.Split(string(script), "\n") {
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		command, want, _ := strings.Cut(line, " => ")
		name, argument, _ := strings.Cut(command, " ")
		if got := f.runCommand(name, argument); got != want {
			f.Fatalf("%s:%d: %s\n got %s\nwant %s", path, i+1, command, got, want)
		}
	}
}

func (f *fixture) runCommand(name, argument string) (output string) {
	switch name {
	case "commit":
		count, err := strconv.Atoi(argument)
		f.must(err)
		for range count {
			f.write(1, 1)
		}
		return f.primary.End().String()
	case "switch":
		return f.primary.Append(walgen.Switch, walgen.HeaderSize, 0).End.String()
	case "send":
		f.send()
	case "tap":
		f.hint()
	case "flush":
		f.Flush(func() {})
	case "mark":
		f.must(f.advanceMark())
	case "seal":
		f.must(f.maintain())
		f.must(f.advanceMark())
	case "flip":
		at, err := wal.ParseLSN(argument)
		f.must(err)
		file, path, err := format.OpenSegment(f.disk, f.History().SegmentFile(tinyLayout, at))
		f.must(err)
		file.Close()
		content, err := disk.ReadFile(f.disk, path)
		f.must(err)
		content[tinyLayout.Offset(at)] ^= 1
		f.must(disk.WriteFile(f.disk, path, content))
	case "restart":
		return f.restart()
	default:
		f.Fatalf("there is no command %q", name)
	}
	return ""
}

func (f *fixture) restart() string {
	f.disk.PowerLoss()
	log, err := Open(f.options)
	if err != nil {
		return err.Error()
	}
	f.adopt(log, nil)
	s := f.State()
	return fmt.Sprintf("sealed %s, confirmed %s, held to %s", s.Sealed, s.Confirmed, s.Received)
}
