package archive

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/testing/testbed"
	"github.com/walproxy/walproxy/internal/wal"
)

const firstSegment = "000000010000000000000001"

var testLayout = wal.Layout{SystemID: 7, SegmentSize: 4 << 20, PageSize: 8192}

// noise does not compress.
func noise(seed byte, size int64) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p)
	return p
}

// sparse is quick to pack, and differs in every chunk.
func sparse(seed byte, size int64) []byte {
	p := make([]byte, size)
	for chunk := range chunkCount(size) {
		copy(p[chunk*chunkSize:], append(noise(seed, 2000), byte(chunk)))
	}
	return p
}

func fileOf(name string, content []byte) file {
	return file{name, int64(len(content)), int64(len(content)), bytes.NewReader(content)}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, pattern string) {
	t.Helper()
	if err == nil || !regexp.MustCompile(pattern).MatchString(err.Error()) {
		t.Fatalf("got %v, want an error like %q", err, pattern)
	}
}

// rig is a claimed prefix of its own on a shared server, behind a gateway.
type rig struct {
	*testing.T
	*Store
	s3      *testbed.S3
	gateway *testbed.Gateway
}

func newRig(t *testing.T, s3 *testbed.S3, layout wal.Layout, changes ...func(*config.S3)) *rig {
	r := &rig{T: t, s3: s3, gateway: testbed.New(t).Gateway(s3)}
	settings := config.S3{
		Endpoint: "http://" + r.gateway.Addr(), Bucket: testbed.Bucket, Prefix: t.Name(),
		AccessKey: testbed.User, SecretKey: config.Secret(testbed.Password), Timeout: testbed.Patience,
	}
	for _, change := range changes {
		change(&settings)
	}
	var err error
	r.Store, err = NewStore(&settings)
	must(t, err)
	r.bucket.firstPause = time.Millisecond
	must(t, r.claim(t.Context(), layout))
	return r
}

func (r *rig) key(name string) string { return r.Name() + "/" + keyOf(name) }

// restore requires a failure to leave nothing behind.
func (r *rig) restore(name string) ([]byte, error) {
	r.Helper()
	path := filepath.Join(r.TempDir(), "RECOVERYXLOG")
	if err := r.Restore(r.Context(), name, path); err != nil {
		if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
			r.Fatalf("a failed restore left %v", left)
		}
		return nil, err
	}
	return os.ReadFile(path)
}

func (r *rig) wantRestored(name string, want []byte) {
	r.Helper()
	got, err := r.restore(name)
	must(r.T, err)
	if !bytes.Equal(got, want) {
		r.Fatalf("%s came back changed", name)
	}
}
