package tap

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

// bench is a tailer on a directory, and its audience.
type bench struct {
	*directory
	tailer *tailer
	window wal.LSN
	full   bool // as a socket can be
	sent   wal.LSN
}

func newBench(t *testing.T, window wal.LSN) *bench {
	d := newDirectory(t)
	d.commit(50)
	return benchOn(d, window)
}

// benchOn starts at the end of what is written.
func benchOn(d *directory, window wal.LSN) *bench {
	b := &bench{directory: d, tailer: newTailer(d.files()), window: window, sent: d.written}
	b.tailer.confirm(d.written)
	return b
}

func (b *bench) limit() wal.LSN {
	if b.full {
		return 0
	}
	return layout.PageStart(b.tailer.confirmed + b.window)
}

func (b *bench) emit(at wal.LSN, data []byte) {
	end := at + wal.LSN(len(data))
	if at != max(b.sent, b.tailer.confirmed) || end > b.limit() {
		b.Fatalf("sent %s to %s after %s, with %s confirmed", at, end, b.sent, b.tailer.confirmed)
	}
	if !b.primary.IsCut(end) || !bytes.Equal(data, b.primary.Bytes[at-origin:end-origin]) {
		b.Fatalf("sent %s to %s, which is not a piece of the primary's WAL", at, end)
	}
	b.sent = end
}

func (b *bench) expect(want wal.LSN) {
	b.Helper()
	b.tailer.advance(b)
	if got := max(b.sent, b.tailer.confirmed); got != want {
		b.Fatalf("sent up to %s, want %s", got, want)
	}
}

func appendAnyRecord(d *directory, random *rand.Rand) {
	switch n := random.IntN(100); {
	case n == 0:
		d.primary.Append(walgen.Switch, walgen.HeaderSize, 0)
	case n < 5:
		d.primary.Append(walgen.Data, 30+random.IntN(400_000), byte(n))
	default:
		d.primary.Append(walgen.Commit, 30+random.IntN(3000), byte(n))
	}
}

func TestSendsEveryWholeRecordAndNothingElse(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		b := newBench(t, 32<<20)
		for range 200 {
			appendAnyRecord(b.directory, random)
			b.write(b.written + wal.LSN(random.Int64N(int64(b.primary.End()-b.written)+1)))
			if random.IntN(2) == 0 {
				b.write(b.primary.End())
			}
			if at := layout.PageStart(b.written); random.IntN(10) == 0 && at <= b.primary.Last(b.written).End {
				b.tailer.confirm(at) // often in the middle of a record
			}
			b.tailer.advance(b)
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
