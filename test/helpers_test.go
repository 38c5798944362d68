package test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const (
	mb             = 1 << 20
	defaultSegment = 16 * mb
)

var (
	// smallSegments lets a test cross many segments with little WAL.
	smallSegments = testbed.Initdb("--wal-segsize=1")
	// keepWAL leaves a server's segments in place, to compare with.
	keepWAL = testbed.Set("wal_keep_size", "1GB")

	finishedSegment = regexp.MustCompile(`^[0-9A-F]{24}$`)
)

func parallelBed(t *testing.T) *testbed.Bed {
	t.Helper()
	t.Parallel()
	return testbed.New(t)
}

func segmentStart(lsn pglogrepl.LSN, size pglogrepl.LSN) pglogrepl.LSN { return lsn - lsn%size }

func isStreaming(s testbed.Status) bool { return s.Upstream.State == "streaming" }

// waitForMark waits until all that primary has done so far would be served
// after a crash.
func waitForMark(bed *testbed.Bed, proxy *testbed.Proxy, primary *testbed.Postgres) pglogrepl.LSN {
	bed.Helper()
	goal := primary.Barrier()
	proxy.WaitFor("the mark", func(s testbed.Status) bool { return s.Mark.LSN >= goal })
	return goal
}

func waitForUpstreamError(bed *testbed.Bed, proxy *testbed.Proxy, pattern string) testbed.Status {
	bed.Helper()
	cause := regexp.MustCompile(pattern)
	return proxy.WaitFor("an upstream error like "+pattern, func(s testbed.Status) bool {
		return cause.MatchString(s.Upstream.Error)
	})
}

// startBlockedCommit returns once a commit is flushed locally and waits for its standby.
func startBlockedCommit(bed *testbed.Bed, primary *testbed.Postgres) *testbed.Task {
	bed.Helper()
	commit := primary.GoSQL(testbed.Insert)
	primary.WaitFor("select count(*) = 1 from pg_stat_activity where wait_event = 'SyncRep'")
	return commit
}

func requireSameData(bed *testbed.Bed, primary *testbed.Postgres, standbys ...*testbed.Postgres) {
	bed.Helper()
	want := primary.Digest()
	for _, standby := range standbys {
		standby.CatchUp(primary)
		if got := standby.Digest(); got != want {
			bed.Fatalf("%s has\n%s\nbut %s has\n%s", standby.Name, got, primary.Name, want)
		}
	}
}

// requireSameSegments finishes the primary's current segment, waits for it to
// appear in each directory, and compares every finished segment there with the
// primary's, which must keepWAL.
func requireSameSegments(bed *testbed.Bed, primary *testbed.Postgres, dirs ...string) {
	bed.Helper()
	last := primary.SegmentName(primary.Barrier())
	primary.SwitchWAL()
	for _, dir := range dirs {
		bed.Until(last+" in "+dir, func() bool { return slices.Contains(finishedSegments(bed, dir), last) })
		for _, name := range finishedSegments(bed, dir) {
			if !bytes.Equal(readFile(bed, dir, name), readFile(bed, primary.WALDir(), name)) {
				bed.Fatalf("%s in %s differs from the primary's", name, dir)
			}
		}
	}
}

// finishedSegments lists the segments that have no suffix, oldest first.
func finishedSegments(bed *testbed.Bed, dir string) (names []string) {
	bed.Helper()
	entries, err := os.ReadDir(dir)
	bed.Must(err)
	for _, entry := range entries {
		if finishedSegment.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

func readFile(bed *testbed.Bed, dir, name string) []byte {
	bed.Helper()
	content, err := os.ReadFile(filepath.Join(dir, name))
	bed.Must(err)
	return content
}

// requireError requires err to have a SQLSTATE, and a message that matches pattern.
func requireError(bed *testbed.Bed, err error, code, pattern string) {
	bed.Helper()
	var got *pgconn.PgError
	if !errors.As(err, &got) || got == nil {
		bed.Fatalf("got %v, want SQLSTATE %s", err, code)
	} else if got.Code != code || !regexp.MustCompile(pattern).MatchString(got.Message) {
		bed.Fatalf("got %v, want SQLSTATE %s and a message like %q", got, code, pattern)
	}
}

// requireFailure requires a program to have failed with output that matches pattern.
func requireFailure(bed *testbed.Bed, err error, pattern string) {
	bed.Helper()
	if err == nil || !regexp.MustCompile(pattern).MatchString(err.Error()) {
		bed.Fatalf("got %v, want a failure like %q", err, pattern)
	}
}

func requireSameShape(bed *testbed.Bed, what string, got, want testbed.Reply) {
	bed.Helper()
	if !slices.Equal(got.Shape, want.Shape) {
		bed.Errorf("%s\n  walproxy: %s\nPostgreSQL: %s", what, got, want)
	}
}

func isTapping(s testbed.Status) bool { return s.Tap.State == "streaming" }

// slowDisk gives the tap time to get ahead of the walsender.
func slowDisk(bed *testbed.Bed) testbed.Option {
	return testbed.On(bed.Disk("slow", 3*time.Millisecond))
}

// requireEarlyBytes commits until WAL reaches the proxy by way of the tap.
func requireEarlyBytes(bed *testbed.Bed, primary *testbed.Postgres, proxy *testbed.Proxy) {
	bed.Helper()
	before := proxy.CatchUp(primary).EarlyBytes
	proxy.WaitFor("early bytes", func(s testbed.Status) bool {
		primary.SQL(testbed.Insert)
		return s.EarlyBytes > before
	})
}

func requireMatch(bed *testbed.Bed, text, pattern string) {
	bed.Helper()
	if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
		bed.Fatalf("nothing like %q in\n%s", pattern, text)
	}
}

func requireCLI(bed *testbed.Bed, proxy *testbed.Proxy, pattern string, args ...string) string {
	bed.Helper()
	output, err := proxy.CLI(args...)
	bed.Must(err)
	requireMatch(bed, output, pattern)
	return output
}

func requireCLIFailure(bed *testbed.Bed, proxy *testbed.Proxy, pattern string, args ...string) {
	bed.Helper()
	_, err := proxy.CLI(args...)
	requireFailure(bed, err, pattern)
}

// freezeBackend stops one of a server's processes, and returns what lets it go on.
func freezeBackend(bed *testbed.Bed, server *testbed.Postgres, backendType string) (thaw func()) {
	bed.Helper()
	query := fmt.Sprintf("select pid from pg_stat_activity where backend_type = '%s'", backendType)
	pid, err := strconv.Atoi(server.SQL(query))
	bed.Must(err)
	backend, err := os.FindProcess(pid)
	bed.Must(err)
	bed.Must(backend.Signal(syscall.SIGSTOP))
	thaw = func() { _ = backend.Signal(syscall.SIGCONT) } // the test may have killed it
	bed.Cleanup(thaw)
	return thaw
}

// pauseBackgroundWriter stops the one process that writes WAL unasked. Were its
// record's flush the one to be held, a commit could not even be written.
func pauseBackgroundWriter(bed *testbed.Bed, primary *testbed.Postgres) {
	bed.Helper()
	freezeBackend(bed, primary, "background writer")
}

func runPromtool(bed *testbed.Bed, input string, args ...string) {
	bed.Helper()
	command := exec.Command(filepath.Join(bed.Tool("promtool"), "promtool"), args...)
	command.Stdin = strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		bed.Errorf("promtool %s: %v\n%s", args, err, output)
	}
}

var compressed = testbed.Set("upstream.compression", "zstd")

// reloadBySocket requires the proxy to take its Settings, and waits for the sessions that this ends.
// It works when the settings in force keep the admin out.
func reloadBySocket(bed *testbed.Bed, proxy *testbed.Proxy) {
	bed.Helper()
	proxy.WriteConfig()
	bed.Run("psql", "-X", "-h", proxy.DataDir, "-p", "5432", "-c", "RELOAD")
}
