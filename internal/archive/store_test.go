package archive

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/testbed"
	"github.com/walproxy/walproxy/internal/wal"
)

// TestAgainstS3 shares one server, which takes seconds to start.
func TestAgainstS3(t *testing.T) {
	s3 := testbed.New(t).S3("s3")
	for name, test := range map[string]func(*testing.T, *testbed.S3){
		"LargeObject":   testLargeObject,
		"Sharing":       testSharing,
		"Race":          testRace,
		"SlowWinner":    testSlowWinner,
		"Encryption":    testEncryption,
		"NoConditions":  testNoConditions,
		"TryWrite":      testTryWrite,
		"FixedHost":     testFixedHost,
		"Upgrade":       testUpgrade,
		"RestoreFaults": testRestoreFaults,
		"LastPart":      testLastPart,
		"Retries":       testRetries, "ManyClients": testManyClients, "CacheFaults": testCacheFaults,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s3)
		})
	}
}

func testLargeObject(t *testing.T, s3 *testbed.S3) {
	layout := wal.Layout{SystemID: 7, SegmentSize: 2 * keptFrames, PageSize: 8192}
	r := newRig(t, s3, layout)
	content := slices.Concat(noise(1, keptFrames+chunkSize), sparse(2, keptFrames-chunkSize))
	must(t, r.put(t.Context(), layout, fileOf(firstSegment, content)))
	r.wantRestored(firstSegment, content)
}

func testSharing(t *testing.T, s3 *testbed.S3) {
	r := newRig(t, s3, testLayout)
	content := sparse(1, testLayout.SegmentSize)
	if honoured, err := r.honoursConditions(t.Context(), testLayout); !honoured {
		t.Fatalf("a conditional write went through: %v", err)
	}
	for range 2 {
		must(t, r.claim(t.Context(), testLayout))
		must(t, r.put(t.Context(), testLayout, fileOf(firstSegment, content)))
	}
	other := bytes.Clone(content)
	other[len(other)-1]++
	wantError(t, r.put(t.Context(), testLayout, fileOf(firstSegment, other)),
		firstSegment+".zst exists with different content")
	stranger := testLayout
	resized := testLayout
	stranger.SystemID = 8
	resized.SegmentSize = 1 << 20
	wantError(t, r.claim(t.Context(), stranger), "another cluster: its system id is 7 and not 8")
	wantError(t, r.put(t.Context(), stranger, fileOf(firstSegment, content)), "another cluster")
	wantError(t, r.claim(t.Context(), resized), "another segment or page size")
	r.wantRestored(firstSegment, content)

	// A corrupt copy is no reason to let ours go.
	stored := s3.Get(r.key(firstSegment))
	stored[100]++
	s3.Put(r.key(firstSegment), stored)
	wantError(t, r.put(t.Context(), testLayout, fileOf(firstSegment, content)), "is damaged: frame 0")
}

func testUpgrade(t *testing.T, s3 *testbed.S3) {
	r := newRig(t, s3, testLayout)
	r.bucket.prefix += "/" + systemIDMark
	for _, id := range []byte{8, 9} {
		layout := testLayout
		layout.SystemID = uint64(id)
		content := sparse(id, layout.SegmentSize)
		must(t, r.claim(t.Context(), layout))
		must(t, r.put(t.Context(), layout, fileOf(firstSegment, content)))
		s3.Get(fmt.Sprintf("%s/%d/%s", t.Name(), id, keyOf(firstSegment)))

		pgdata := disk.Dir(t.TempDir())
		must(t, pgdata.MakeDir("global"))
		must(t, pgdata.MakeDir("pg_wal"))
		must(t, disk.WriteFile(pgdata, "global/pg_control", le.AppendUint64(nil, layout.SystemID)))
		must(t, r.Restore(t.Context(), firstSegment, pgdata.Path("pg_wal/RECOVERYXLOG")))
		if got, _ := os.ReadFile(pgdata.Path("pg_wal/RECOVERYXLOG")); !bytes.Equal(got, content) {
			t.Errorf("cluster %d was given other WAL", id)
		}
	}
	if _, err := r.restore(firstSegment); !errors.Is(err, ErrWhichCluster) {
		t.Errorf("outside a data directory: got %v", err)
	}
}

func testRace(t *testing.T, s3 *testbed.S3) {
	const writers = 4
	r := newRig(t, s3, testLayout)
	r.bucket.firstPause = firstPause // the losers may have to wait for the winner
	var looked, done sync.WaitGroup
	looked.Add(writers)
	r.gateway.SetFault(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		if request.Method == http.MethodPut { // each has found the name free
			looked.Done()
			looked.Wait()
			r.gateway.SetFault(nil)
		}
		server.ServeHTTP(w, request)
	})
	outcomes := make([]error, writers)
	content := func(writer int) []byte { return sparse(byte(writer/2), testLayout.SegmentSize) }
	for i := range writers {
		done.Go(func() { outcomes[i] = r.put(t.Context(), testLayout, fileOf(firstSegment, content(i))) })
	}
	done.Wait()
	stored, err := r.restore(firstSegment)
	must(t, err)
	for i, err := range outcomes {
		if won := bytes.Equal(stored, content(i)); (won && err != nil) || (!won && !errors.Is(err, errDiffers)) {
			t.Errorf("writer %d: its content is stored: %v; it was told: %v", i, won, err)
		}
	}
}

func testSlowWinner(t *testing.T, s3 *testbed.S3) {
	r := newRig(t, s3, testLayout)
	segment := fileOf(firstSegment, sparse(1, testLayout.SegmentSize))
	must(t, r.put(t.Context(), testLayout, segment))
	var hidden atomic.Int32
	r.gateway.SetFault(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		if request.Method != http.MethodPut && hidden.Add(-1) >= 0 {
			testbed.S3Error(http.StatusNotFound, "NoSuchKey")(w, request, nil)
		} else {
			server.ServeHTTP(w, request)
		}
	})
	for _, write := range []func() error{
		func() error { return r.put(t.Context(), testLayout, segment) },
		func() error { return r.claim(t.Context(), testLayout) },
	} {
		hidden.Store(3)
		must(t, write())
		hidden.Store(100)
		if err := write(); err == nil || !strings.Contains(err.Error(), "does not show it") {
			t.Errorf("with an object that never shows: got %v", err)
		}
	}
}

func testRestoreFaults(t *testing.T, s3 *testbed.S3) {
	r := newRig(t, s3, testLayout)
	content := sparse(1, testLayout.SegmentSize)
	for _, name := range []string{firstSegment, "00000002.history", firstSegment + ".00000028.backup"} {
		if _, err := r.restore(name); !errors.Is(err, ErrNotFound) {
			t.Errorf("%s: got %v, want it not found", name, err)
		}
	}
	_, err := r.restore("../walproxy.json")
	wantError(t, err, "not the name of a WAL file$")
	wantFault := func(pattern string) {
		t.Helper()
		_, err := r.restore(firstSegment)
		wantError(t, err, pattern)
		if errors.Is(err, ErrNotFound) {
			t.Errorf("%v passes for the end of WAL", err)
		}
	}

	good := encode(t, fileOf(firstSegment, content), 7)
	lastFrame := bytes.Clone(good)
	lastFrame[len(good)-int(le.Uint32(good[len(good)-4:]))-10]++
	for pattern, stored := range map[string][]byte{
		"does not end in a manifest": {},
		"manifest":                   good[:len(good)/2],
		"frame 3 fails its checksum": lastFrame,
		"another cluster":            encode(t, fileOf(firstSegment, content), 8),
		"it holds .*2":               encode(t, fileOf("000000010000000000000002", content), 7),
		"wrong size":                 encode(t, fileOf(firstSegment, content[:chunkSize]), 7),
	} {
		s3.Put(r.key(firstSegment), stored)
		wantFault(firstSegment + ".zst is damaged: .*" + pattern)
	}
	s3.Put(r.key(firstSegment), good)

	r.gateway.SetFault(testbed.S3Error(http.StatusForbidden, "AccessDenied"))
	wantFault("403 AccessDenied")
	r.gateway.SetFault(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		r.gateway.SetFault(func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
			http.NotFound(w, request)
		})
		server.ServeHTTP(w, request)
	})
	wantFault("walproxy.json is missing")
	r.gateway.SetFault(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		if strings.HasPrefix(request.Header.Get("Range"), "bytes=0-") {
			testbed.S3Error(http.StatusNotFound, "NoSuchKey")(w, request, nil)
		} else {
			server.ServeHTTP(w, request)
		}
	})
	wantFault("deleted while it was being read")
	r.gateway.SetFault(nil)
	r.wantRestored(firstSegment, content)

	pgdata := disk.Dir(t.TempDir())
	must(t, pgdata.MakeDir("global"))
	must(t, pgdata.MakeDir("pg_wal"))
	must(t, disk.WriteFile(pgdata, "global/pg_control", le.AppendUint64(nil, 8)))
	wantError(t, r.Restore(t.Context(), firstSegment, pgdata.Path("pg_wal/RECOVERYXLOG")), "another cluster")
	wantError(t, r.Restore(t.Context(), firstSegment, pgdata.Path("pg_wal")), "not a regular file")
	r.bucket.prefix += "-mistyped"
	wantFault("no proxy has archived here")
	r.bucket.name += "-mistyped"
	wantFault("NoSuchBucket|AccessDenied")
}

func testLastPart(t *testing.T, s3 *testbed.S3) {
	const length = chunkSize + 100
	r := newRig(t, s3, testLayout)
	whole := sparse(1, testLayout.SegmentSize)
	part := func(content []byte, length int64) file {
		return file{firstSegment + wal.PartialSuffix, testLayout.SegmentSize, length, bytes.NewReader(content)}
	}
	for _, length := range []int64{length, length - 50, length + 50} {
		must(t, r.put(t.Context(), testLayout, part(whole, length)))
	}
	wantError(t, r.put(t.Context(), testLayout, part(sparse(2, testLayout.SegmentSize), length)), "different content")
	padded := append(whole[:length:length], make([]byte, len(whole)-length)...)
	r.wantRestored(firstSegment+wal.PartialSuffix, padded)
	r.wantRestored(firstSegment, padded)

	for what, c := range map[string]struct {
		local []byte
		want  error
	}{
		"goes further": {whole, ErrNotFound},
		"stops short":  {append(whole[:chunkSize:chunkSize], make([]byte, 3*chunkSize)...), nil},
		"is empty":     {},
	} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, firstSegment), c.local, 0o600))
		if err := r.Restore(t.Context(), firstSegment, filepath.Join(dir, "RECOVERYXLOG")); !errors.Is(err, c.want) {
			t.Errorf("the server's own copy %s: got %v, want %v", what, err, c.want)
		}
	}
	must(t, r.put(t.Context(), testLayout, fileOf(firstSegment, whole)))
	r.wantRestored(firstSegment, whole)
}
