package archive

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/testbed"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

var segmentSize = lsn(testLayout.SegmentSize)

// validWAL returns whole segments, from the first on.
func validWAL(layout wal.Layout, segments lsn) []byte {
	stream := walgen.New(layout, 1, segmentSize)
	for fill := byte(0); stream.End() < (1+segments)*segmentSize; fill++ {
		stream.Append(walgen.Data, 100_000, fill)
	}
	return stream.Bytes[:segments*segmentSize]
}

func cacheOver(dir disk.Dir, text string, timeout time.Duration) *Cache {
	return newCache(nil, newRestoreCommand(shell{text, timeout, dir}), zap.NewNop())
}

func readPID(t *testing.T, pidFile string) int {
	t.Helper()
	text, err := os.ReadFile(pidFile)
	must(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	return pid
}

func hasEnded(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func awaitEnd(t *testing.T, pidFile string) {
	t.Helper()
	pid := readPID(t, pidFile)
	testbed.New(t).Until("the child to end", func() bool { return hasEnded(pid) })
}

func TestRestoreCommandRunsOnceForEachSegmentAndTwoAtATime(t *testing.T) {
	t.Parallel()
	const segments = 6
	dir := disk.Dir(t.TempDir())
	content := validWAL(testLayout, segments)
	for i := range lsn(segments) {
		name := testLayout.SegmentName(1, (1+i)*segmentSize)
		must(t, os.WriteFile(dir.Path(name), content[i*segmentSize:][:segmentSize], 0o600))
	}
	cache := cacheOver(dir, "echo + >> runs; cp %f %p; echo - >> runs", 0)
	keeper := cache.NewCursor(testLayout, patiently)
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			cursor := cache.NewCursor(testLayout, patiently)
			defer cursor.Close()
			p := make([]byte, len(content))
			err := cursor.Read(p, segmentSize, firstTimeline, (1+segments)*segmentSize)
			if err != nil || !bytes.Equal(p, content) {
				t.Errorf("a client got other bytes, or %v", err)
			}
		})
	}
	clients.Wait()
	keeper.Close()

	runs, err := os.ReadFile(dir.Path("runs"))
	must(t, err)
	running := 0
	for _, event := range strings.Fields(string(runs)) {
		running += map[string]int{"+": 1, "-": -1}[event]
		if running > maxRestores {
			t.Fatalf("%d commands ran at once", running)
		}
	}
	if count := bytes.Count(runs, []byte("+")); count != segments {
		t.Errorf("%d runs for %d segments", count, segments)
	}
	testbed.New(t).Until("the scratch files to be closed", func() bool {
		keeper.cache.shelf.mu.Lock()
		defer keeper.cache.shelf.mu.Unlock()
		return len(keeper.cache.shelf.segments) == 0
	})
}

func TestRestoreCommandFaults(t *testing.T) {
	t.Parallel()
	dir := disk.Dir(t.TempDir())
	content := validWAL(testLayout, 2)
	good := content[:segmentSize]
	flipped := slices.Clone(good)
	flipped[len(good)/2+100]++
	stranger := testLayout
	stranger.SystemID++
	for name, content := range map[string][]byte{
		"good":     good,
		"next":     content[segmentSize:],
		"flipped":  flipped,
		"partial":  slices.Concat(good[:chunkSize], make([]byte, len(good)-chunkSize)),
		"stranger": validWAL(stranger, 1),
	} {
		must(t, os.WriteFile(dir.Path(name), content, 0o600))
	}
	read := func(text string, timeout time.Duration) error {
		cursor := cacheOver(dir, text, timeout).NewCursor(testLayout, patiently)
		defer cursor.Close()
		return cursor.Read(make([]byte, 100), segmentSize, firstTimeline, 0)
	}
	if err := read("cp %f %p", 0); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v, want it not found", err)
	}
	for text, want := range map[string]string{
		"echo no route >&2; exit 2":     "failed for " + firstSegment + ": exit status 2: no route$",
		"kill -9 $$":                    "signal: killed",
		"true":                          "wrote nothing to %p",
		"mkfifo %p":                     "damaged: it is not a regular file",
		"head -c 100 good > %p":         "damaged: it has 100 bytes",
		"cp stranger %p":                "damaged: it belongs to another cluster",
		"cp next %p":                    "damaged: it does not hold the WAL at 0/400000",
		"cp flipped %p":                 "damaged: .*checksum",
		"cp partial %p":                 "damaged: after 0/4",
		"truncate -s 1G %p && sleep 60": "it wrote more than",
	} {
		err := read(text, 0)
		wantError(t, err, want)
		if errors.Is(err, ErrNotFound) {
			t.Errorf("%q passes for a missing file", text)
		}
	}
	wantError(t, read("trap 'exit 1' TERM; sleep 60", 100*time.Millisecond), "failed .*timed out after 100ms")

	t.Log("no child outlives the command")
	must(t, read("sleep 600 >/dev/null 2>&1 & echo $! > child; cp good %p", 0))
	awaitEnd(t, dir.Path("child"))
	if left, err := dir.List(scratchDir); len(left) > 0 || err != nil {
		t.Errorf("scratch files were left: %q, %v", left, err)
	}
}
