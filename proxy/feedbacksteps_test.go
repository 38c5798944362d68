package proxy

import (
	"math/rand/v2"
	"testing"
)

// modelSlot takes feedback as PostgreSQL's walsender does, in 32 bits.
type modelSlot struct {
	next              uint64
	xmin, catalogXmin uint32
}

func (m *modelSlot) accepts(id uint64) bool {
	xid, epoch := uint32(id), id>>32
	if xid > uint32(m.next) {
		epoch++
	}
	return epoch == m.next>>32 && int32(xid-uint32(m.next)) <= 0
}

func (m *modelSlot) take(h hold) {
	if (h.Xmin != 0 && !m.accepts(h.Xmin)) || (h.CatalogXmin != 0 && !m.accepts(h.CatalogXmin)) {
		return
	}
	advance := func(field *uint32, xid uint32) {
		if *field == 0 || xid == 0 || int32(*field-xid) < 0 {
			*field = xid
		}
	}
	advance(&m.xmin, uint32(h.Xmin))
	advance(&m.catalogXmin, uint32(h.CatalogXmin))
}

// wanted is the oldest of the ids that the primary accepts.
func (m *modelSlot) wanted(holds []hold) (want hold, allValid bool) {
	allValid = true
	lower := func(field *uint64, id uint64) {
		if id != 0 && !m.accepts(id) {
			allValid = false
		} else if older(id, *field) {
			*field = id
		}
	}
	for _, h := range holds {
		lower(&want.Xmin, h.Xmin)
		lower(&want.CatalogXmin, h.CatalogXmin)
	}
	return want, allValid
}

func coversID(xid uint32, id uint64) bool { return id == 0 || (xid != 0 && int32(xid-uint32(id)) <= 0) }

func randomID(random *rand.Rand, next uint64, confused bool) uint64 {
	id := next - random.Uint64N(200)
	if random.IntN(4) == 0 {
		return 0
	}
	if confused && random.IntN(2) == 0 {
		id = []uint64{next + 1 + random.Uint64N(200), id + 1<<32, id - 1<<32, id - 3<<30, id | 1<<63, ^uint64(0)}[random.IntN(6)]
	}
	if uint32(id) < 3 {
		return 0
	}
	return id
}

func TestFeedbackStepsKeepEveryValidHold(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		confused, lossy := seed%2 == 1, seed%4 >= 2
		slot := modelSlot{next: 3<<32 - 300} // the epoch turns on the way
		holds := make([]hold, 1+random.IntN(3))
		var told toldHolds
		var before hold
		for range 60 {
			slot.next += random.Uint64N(20)
			holds[random.IntN(len(holds))] = hold{randomID(random, slot.next, confused), randomID(random, slot.next, confused)}
			want, allValid := slot.wanted(holds)
			steps := told.feedbackSteps(erasOf(holds))
			if lossy && random.IntN(4) == 0 {
				for _, step := range steps[:random.IntN(len(steps))] {
					slot.take(step)
				}
				told.reconnected()
				continue
			}
			for _, step := range steps {
				slot.take(step)
				// A hold that stays or advances is never let go, even for a moment.
				if !lossy && !confused && ((follows(want.Xmin, before.Xmin) && !coversID(slot.xmin, want.Xmin)) ||
					(follows(want.CatalogXmin, before.CatalogXmin) && !coversID(slot.catalogXmin, want.CatalogXmin))) {
					t.Fatalf("seed %d: %x from %x passes through %x", seed, want, before, slot)
				}
			}
			if !coversID(slot.xmin, want.Xmin) || !coversID(slot.catalogXmin, want.CatalogXmin) {
				t.Fatalf("seed %d: for the holds %x, the steps %x leave %x", seed, holds, steps, slot)
			}
			if allValid && (slot.xmin != uint32(want.Xmin) || slot.catalogXmin != uint32(want.CatalogXmin)) {
				t.Fatalf("seed %d: for the holds %x, the steps %x leave too much held: %x", seed, holds, steps, slot)
			}
			before = want
		}
	}
}

func TestUnchangedHoldIsNotClearedOnReconnecting(t *testing.T) {
	eras := []hold{{900, 800}}
	told := toldHolds{eras: []hold{{850, 800}}}
	for range 2 {
		told.reconnected()
		for _, step := range told.feedbackSteps(eras) {
			if step.Xmin == 0 || step.CatalogXmin == 0 {
				t.Fatalf("the primary is told %+v", step)
			}
		}
	}
}
