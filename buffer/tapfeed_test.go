package buffer

import (
	"errors"
	"testing"
)

// Records of another life may have the same lengths, so their prev-links would fit.
func TestATapMayNotSkipPartOfTheHeldTail(t *testing.T) {
	f := startFixture(t)
	confirmed := f.store(100)
	held := f.write(50, 1)
	f.hint()
	f.primary = f.primary.Crash(confirmed)
	f.write(50, 2)
	end := f.write(50, 2)
	if err := f.TakeHints().Add(held, f.primary.Range(held, end)); err == nil || f.State().Received != held {
		t.Fatalf("got %v, and the tail ends at %s, not %s", err, f.State().Received, held)
	}
}

func TestARetractionClosesTheTap(t *testing.T) {
	f := startFixture(t)
	confirmed := f.store(100)
	held := f.write(50, 1)
	firstLife := f.primary
	end := f.write(50, 1)
	hints := f.TakeHints()
	f.must(hints.Add(confirmed, firstLife.Range(confirmed, held)))

	f.primary = firstLife.Crash(confirmed)
	f.write(50, 2)
	f.send()
	if err := hints.Add(held, firstLife.Range(held, end)); !errors.Is(err, ErrRetracted) {
		t.Fatalf("WAL of the primary's last life gave %v", err)
	}
	f.expectPrimarysWAL()
}
