package tap

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

var layout = wal.Layout{SystemID: 7, SegmentSize: 1 << 20, PageSize: 8192}

const origin = wal.LSN(16 << 20)

// bench is a primary's pg_wal, made of recycled segments, and a tailer on it.
type bench struct {
	*testing.T
	dir     string
	primary *walgen.Stream
	old     *walgen.Stream
	written wal.LSN
	tailer  *tailer
	sent    wal.LSN
}

func newBench(t *testing.T, window int64) *bench {
	b := &bench{
		T:       t,
		dir:     t.TempDir(),
		primary: walgen.New(layout, 1, origin),
		old:     walgen.New(layout, 1, origin/2),
		written: origin,
	}
	for b.old.End() < b.old.Start+wal.LSN(layout.SegmentSize) {
		b.old.Append(walgen.Commit, 101, 0xEE)
	}
	files := &segments{dir: b.dir, layout: layout, timeline: 1}
	t.Cleanup(files.close)
	b.tailer = newTailer(files, window, func(at wal.LSN, data []byte) error {
		end := at + wal.LSN(len(data))
		if at != max(b.sent, b.tailer.confirmed) || end > b.tailer.confirmed+wal.LSN(window) {
			t.Fatalf("sent %s to %s after %s, with %s confirmed", at, end, b.sent, b.tailer.confirmed)
		}
		if !b.primary.IsCut(end) || !bytes.Equal(data, b.primary.Bytes[at-origin:end-origin]) {
			t.Fatalf("sent %s to %s, which is not a piece of the primary's WAL", at, end)
		}
		b.sent = end
		return nil
	})
	b.write(b.primary.Append(walgen.Data, 50, 1).End)
	b.sent = b.written
	b.tailer.confirm(b.written)
	return b
}

func (b *bench) put(at wal.LSN, p []byte) {
	path := filepath.Join(b.dir, layout.SegmentName(1, at))
	if _, err := os.Stat(path); err != nil {
		b.must(os.WriteFile(path, b.old.Bytes[:layout.SegmentSize], 0o600))
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	b.must(err)
	defer file.Close()
	_, err = file.WriteAt(p, layout.Offset(at))
	b.must(err)
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// write shows the primary's WAL up to any byte, as a read that races a write may.
func (b *bench) write(upTo wal.LSN) {
	for b.written < upTo {
		end := min(upTo, layout.NextSegment(b.written))
		b.put(b.written, b.primary.Bytes[b.written-origin:end-origin])
		b.written = end
	}
}

func (b *bench) expect(want wal.LSN) {
	b.Helper()
	b.must(b.tailer.advance())
	if got := max(b.sent, b.tailer.confirmed); got != want {
		b.Fatalf("sent up to %s, want %s", got, want)
	}
}

func TestSendsEveryWholeRecordAndNothingElse(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		b := newBench(t, 32<<20)
		for range 200 {
			switch n := random.IntN(100); {
			case n == 0:
				b.primary.Append(walgen.Switch, walgen.HeaderSize, 0)
			case n < 5:
				b.primary.Append(walgen.Data, 30+random.IntN(400_000), byte(n))
			default:
				b.primary.Append(walgen.Commit, 30+random.IntN(3000), byte(n))
			}
			b.write(b.written + wal.LSN(random.Int64N(int64(b.primary.End()-b.written)+1)))
			if random.IntN(2) == 0 {
				b.write(b.primary.End())
			}
			if at := layout.PageStart(b.written); random.IntN(10) == 0 && at <= b.primary.Last(b.written).End {
				b.tailer.confirm(at) // often in the middle of a record
			}
			b.must(b.tailer.advance())
			if whole := b.primary.Last(b.written).Next; max(b.sent, b.tailer.confirmed) < whole {
				t.Fatalf("seed %d: sent up to %s, and %s is whole", seed, b.sent, whole)
			}
		}
	}
}

func TestWaitsWhileBytesOutsideTheChecksumAreStale(t *testing.T) {
	b := newBench(t, 32<<20)
	before := b.written
	record := b.primary.Append(walgen.Data, 10_001, 2)
	b.write(record.End)
	header := layout.PageStart(record.End)
	stale := []wal.LSN{record.End - 1, header, header + 2, header + 4, header + 8, header + 16, header + 20}
	for _, at := range stale {
		right := b.primary.Bytes[at-origin]
		b.put(at, []byte{right ^ 0x12})
		b.expect(before)
		b.put(at, []byte{right})
	}
	b.expect(record.End)
}

func TestLeavesALargeRecordToTheWalsender(t *testing.T) {
	b := newBench(t, 32<<20)
	before := b.written
	large := b.primary.Append(walgen.Data, maxRecord+1, 3)
	commit := b.primary.Append(walgen.Commit, 40, 4)
	b.write(commit.End)
	b.expect(before)
	if size := cap(b.tailer.buffer); size > maxRead {
		t.Errorf("buffered %d bytes of it", size)
	}
	b.tailer.confirm(layout.PageStart(large.End - 100_000))
	b.expect(b.tailer.confirmed)
	b.tailer.confirm(large.End)
	b.expect(commit.End)
}

func TestStaysWithinTheProxysWindow(t *testing.T) {
	b := newBench(t, 64<<10)
	for range 100 {
		b.write(b.primary.Append(walgen.Data, 1000, 5).End)
	}
	b.expect(b.primary.Last(origin + 64<<10).End)
	b.tailer.confirm(b.sent)
	b.expect(b.written)
}
