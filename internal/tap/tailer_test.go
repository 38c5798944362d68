package tap

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

// bench is a tailer on a directory.
type bench struct {
	*directory
	tailer *tailer
	sent   wal.LSN
}

func newBench(t *testing.T, window int64) *bench {
	b := &bench{directory: newDirectory(t)}
	b.tailer = newTailer(b.files(), window, func(at wal.LSN, data []byte) error {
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
