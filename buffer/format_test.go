package buffer_test

import (
	"crypto/sha256"
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

func optionsOn(fsys disk.FS) buffer.Options {
	return buffer.Options{FS: fsys, Memory: 1 << 20}
}

// Every release must pass this with the archive as it is: a real proxy wrote it
// across two promotions, and was stopped with a commit in its held tail. The
// digest is that of the last primary's own pg_wal.
func TestFormat1StillOpens(t *testing.T) {
	t.Parallel()
	dir := disk.Dir(t.TempDir())
	unpack := exec.Command("tar", "-xzf", "testdata/format-1.tar.gz", "-C", string(dir))
	if output, err := unpack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	log, err := buffer.Open(optionsOn(dir))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()

	s := log.State()
	const want = "timeline 3 of 3, fenced false: 0/B00000 0/F00000 0/F0D9E8 0/F0D9E8 0/F0DAE8 0/F0DAE8"
	got := fmt.Sprintf("timeline %d of %d, fenced %t: %s %s %s %s %s %s",
		s.Timeline, s.NewestTimeline, s.Fenced, s.Oldest, s.Sealed, s.Mark, s.Confirmed, s.Durable, s.Received)
	if got != want {
		t.Fatalf("\n got %s\nwant %s", got, want)
	}
	if got := log.Layout(); got != (wal.Layout{SystemID: 7723166554239552059, SegmentSize: 1 << 20, PageSize: 8192}) {
		t.Errorf("the layout is %+v", got)
	}
	if got := log.Losses(); !slices.Equal(got, []buffer.Loss{{Timeline: 1, From: 0xD0D748, To: 0xD0D940, Commits: 3}}) {
		t.Errorf("the losses are %+v", got)
	}
	const second = "1\t0/D0D748\tno recovery target specified\n"
	const third = second + "\n2\t0/E000F8\tno recovery target specified\n"
	for timeline, want := range map[uint32]string{2: second, 3: third} {
		if got, err := log.HistoryFile(timeline); string(got) != want {
			t.Errorf("the history of timeline %d is %q, %v", timeline, got, err)
		}
	}

	reader := log.NewReader(buffer.ReaderOptions{Timeline: 3, Start: s.Oldest, Window: 1 << 20})
	defer reader.Close()
	digest := sha256.New()
	for step, err := reader.Next(64 << 10); step.Kind != buffer.Wait || err != nil; step, err = reader.Next(64 << 10) {
		p := make([]byte, step.To-step.From)
		if err == nil {
			err = reader.Read(p, step.From)
		}
		if err != nil {
			t.Fatal(err)
		}
		digest.Write(p)
	}
	const wantDigest = "53a2ba49497b32f9699f35f71fb1c4c04df2c8537a5a12712a5d5c817c144f63"
	if got := fmt.Sprintf("%x", digest.Sum(nil)); got != wantDigest {
		t.Errorf("the WAL's digest is %s", got)
	}
}
