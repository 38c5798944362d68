package tap

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestOnlyOneOfThreeConnectionsReads(t *testing.T) {
	d := newDirectory(t)
	d.commit(50)
	var r reader
	benches := []*bench{benchOn(d, 32<<20), benchOn(d, 32<<20), benchOn(d, 32<<20)}
	for i, b := range benches {
		r.join(newSeat(uint64(i), b.tailer, b))
	}
	for _, b := range benches[:2] {
		b.tailer.files.close()
		b.tailer.files.dir = t.TempDir() // with nothing to read
	}
	for range 30 {
		d.commit(100_000)
		r.advance()
	}
	for i, b := range benches {
		if b.sent != d.written {
			t.Errorf("connection %d was sent up to %s of %s", i, b.sent, d.written)
		}
	}
}

// Each bench checks that what it is sent is the next WAL, and within its own limit.
func TestASeatedConnectionGetsAllWhateverTheOthersDo(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 1))
		d := newDirectory(t)
		d.commit(50)
		var r reader
		var seats []*seat
		for i, window := range []wal.LSN{32 << 20, 64 << 10, 1 << 20, 32 << 20} {
			b := benchOn(d, window)
			seats = append(seats, newSeat(uint64(i), b.tailer, b))
			r.join(seats[i])
		}
		for range 300 {
			appendAnyRecord(d, random)
			d.write(d.primary.End())
			disturb(&r, seats[1+random.IntN(3)], random)
			r.advance()
			if !slices.Contains(r.seats, seats[0]) {
				t.Fatalf("seed %d: the steady connection lost its seat", seed)
			}
			for _, s := range r.seats {
				if s.tailer.sent != d.written {
					t.Fatalf("seed %d: seat %d is at %s of %s", seed, s.number, s.tailer.sent, d.written)
				}
			}
		}
	}
}

// disturb does what a sender does on a status or a change in its socket, short of catching up.
func disturb(r *reader, s *seat, random *rand.Rand) {
	b := s.audience.(*bench)
	r.leave(s)
	b.full = random.IntN(4) == 0
	if random.IntN(3) == 0 {
		b.tailer.confirm(b.primary.Last(b.written - wal.LSN(random.IntN(100))).End)
	}
	r.join(s)
}

func TestANewConnectionGetsNothingOfThePrimarysLastLife(t *testing.T) {
	d := newDirectory(t)
	flushed := d.commit(100)
	tap := serve(d)
	survivor := tap.connect(flushed)
	survivor.expect(d.commit(300))

	d.primary = d.primary.Crash(flushed)
	d.written = flushed
	d.write(d.primary.Append(walgen.Commit, 300, 9).End) // as long as the record that was lost
	newcomer := tap.connect(flushed)
	newcomer.expect(d.written)
	newcomer.expect(d.commit(500))
}

func TestANewConnectionGetsNoReplacedWAL(t *testing.T) {
	d := newDirectory(t)
	shared := d.commit(100)
	tap := serve(d)
	tap.connect(shared)
	tap.awaitSeats(1)

	former := *d
	former.dir = d.dir + ".former"
	d.must(os.Rename(d.dir, former.dir))
	d.must(os.Mkdir(d.dir, 0o700))
	d.primary = d.primary.Crash(shared)
	d.written = origin
	d.write(shared)
	newcomer := tap.connect(shared)
	tap.awaitSeats(2)

	former.commit(200)
	tap.server.reader.advance()
	newcomer.expect(d.commit(300))
}
