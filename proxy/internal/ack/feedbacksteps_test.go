package ack

import (
	"math/rand/v2"
	"testing"

	"github.com/walproxy/walproxy/proxy/internal/slots"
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

func (m *modelSlot) take(h slots.Xmins) {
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
func (m *modelSlot) wanted(xmins []slots.Xmins) (want slots.Xmins, allValid bool) {
	allValid = true
	lower := func(field *uint64, id uint64) {
		if id != 0 && !m.accepts(id) {
			allValid = false
		} else if slots.Older(id, *field) {
			*field = id
		}
	}
	for _, h := range xmins {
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
		wrong := []uint64{next + 1 + random.Uint64N(200), id + 1<<32, id - 1<<32, id - 3<<30, id | 1<<63, ^uint64(0)}
		id = wrong[random.IntN(len(wrong))]
	}
	if uint32(id) < 3 {
		return 0
	}
	return id
}

func TestFeedbackStepsKeepEveryValidXmin(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		confused, lossy := seed%2 == 1, seed%4 >= 2
		slot := modelSlot{next: 3<<32 - 300} // the epoch turns on the way
		xmins := make([]slots.Xmins, 1+random.IntN(3))
		var told toldXmins
		var before slots.Xmins
		for range 60 {
			slot.next += random.Uint64N(20)
			xmins[random.IntN(len(xmins))] = slots.Xmins{
				Xmin:        randomID(random, slot.next, confused),
				CatalogXmin: randomID(random, slot.next, confused),
			}
			want, allValid := slot.wanted(xmins)
			steps := told.feedbackSteps(erasOf(xmins))
			if lossy && random.IntN(4) == 0 {
				for _, step := range steps[:random.IntN(len(steps))] {
					slot.take(step)
				}
				told.reconnected()
				continue
			}
			for _, step := range steps {
				slot.take(step)
				// An id that stays or advances is never let go, even for a moment.
				xminGone := follows(want.Xmin, before.Xmin) && !coversID(slot.xmin, want.Xmin)
				catalogXminGone := follows(want.CatalogXmin, before.CatalogXmin) &&
					!coversID(slot.catalogXmin, want.CatalogXmin)
				if !lossy && !confused && (xminGone || catalogXminGone) {
					t.Fatalf("seed %d: %x from %x passes through %x", seed, want, before, slot)
				}
			}
			if !coversID(slot.xmin, want.Xmin) || !coversID(slot.catalogXmin, want.CatalogXmin) {
				t.Fatalf("seed %d: for the xmins %x, the steps %x leave %x", seed, xmins, steps, slot)
			}
			if allValid && (slot.xmin != uint32(want.Xmin) || slot.catalogXmin != uint32(want.CatalogXmin)) {
				t.Fatalf("seed %d: for the xmins %x, the steps %x leave too much held: %x", seed, xmins, steps, slot)
			}
			before = want
		}
	}
}

func TestUnchangedXminsAreNotClearedOnReconnecting(t *testing.T) {
	eras := []slots.Xmins{{Xmin: 900, CatalogXmin: 800}}
	told := toldXmins{eras: []slots.Xmins{{Xmin: 850, CatalogXmin: 800}}}
	for range 2 {
		told.reconnected()
		for _, step := range told.feedbackSteps(eras) {
			if step.Xmin == 0 || step.CatalogXmin == 0 {
				t.Fatalf("the primary is told %+v", step)
			}
		}
	}
}
