package buffer

import (
	"errors"
	"testing"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/testing/simdisk"
)

func (f *fixture) next(r *Reader) Step {
	f.Helper()
	step, err := r.Next(1 << 20)
	f.must(err)
	return step
}

func TestAParentTimelineIsServedOnlyAsFarAsItIsConfirmed(t *testing.T) {
	f := newFixture(t, 0)
	fork := f.write(300, 1)
	f.promote(fork)
	f.create(fork)
	r := f.NewReader(ReaderOptions{Timeline: 1, Start: f.sent})
	if step := f.next(r); step.Kind != Wait || step.Limit != f.sent {
		t.Fatalf("an empty log gave %+v", step)
	}
	f.store(100)
	if step, last := f.next(r), f.next(r); step.Kind != Confirmed || step.To != fork || last.Kind != Ended {
		t.Fatalf("got %+v and %+v for a timeline that ends at %s", step, last, fork)
	}
}

// rewriteTail holds early WAL, which the primary then loses and writes anew.
func (f *fixture) rewriteTail(meanwhile func()) {
	confirmed := f.store(100)
	f.write(100, 1)
	f.hint()
	meanwhile()
	f.primary = f.primary.Crash(confirmed)
	f.write(100, 2)
	f.send()
}

func TestAClientAheadOfTheLogWaitsThroughARetraction(t *testing.T) {
	f := startFixture(t)
	r := f.NewReader(ReaderOptions{Timeline: 1, Start: tinyLayout.NextSegment(f.sent)})
	f.rewriteTail(func() {})
	if step := f.next(r); step.Kind != Wait || f.State().Retractions != 1 {
		t.Fatalf("got %+v after %d retractions", step, f.State().Retractions)
	}
}

func TestAChainConfirmsOnlyWhereAStandbyMayPause(t *testing.T) {
	f := startFixture(t)
	r := f.NewReader(ReaderOptions{Timeline: 1, Start: f.sent, Window: 512})
	var last Step
	drain := func() {
		for step := f.next(r); step.Kind != Wait; step = f.next(r) {
			last = step
			if (step.Kind == Confirm || step.Kind == Confirmed) && !f.primary.IsCut(step.To) {
				t.Fatalf("%+v ends neither a record nor a page", step)
			}
		}
	}
	f.rewriteTail(drain)
	drain()
	if last.To != f.sent || last.Kind == Early {
		t.Fatalf("the stream ended with %+v, and %s is confirmed", last, f.sent)
	}
}

func TestASlowReadOfAFileThatIsRecycledFails(t *testing.T) {
	f := startFixture(t)
	f.write(1000, 1)
	f.send() // with no mark yet, so no sums
	r := f.NewReader(ReaderOptions{Timeline: 1, Start: f.primary.Start})
	step := f.next(r)
	f.during(simdisk.Read, format.WALDir, func() {
		f.store(200)
		f.dropOldWAL()
		f.store(3000)
	})
	if err := r.Read(make([]byte, 256), step.From); !errors.Is(err, ErrRemoved) {
		t.Fatalf("got %v", err)
	}
}
