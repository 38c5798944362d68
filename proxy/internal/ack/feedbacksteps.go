package ack

import (
	"math"
	"slices"

	"github.com/walproxy/walproxy/proxy/internal/slots"
)

// A primary's slot is awkward to steer. It ignores an id older than its own
// unless that is cleared first. And it silently ignores a whole message if
// either id is in the future or more than eraSpan in the past, which the proxy
// cannot judge, so a plain minimum would let one client void the others' xmins.

// eraSpan is the furthest apart that two ids can be if the primary accepts both.
const eraSpan = 1 << 31

// erasOf groups ids that could be valid together, and returns the oldest of
// each group, oldest first. Unless a client is confused there is at most one.
func erasOf(all []slots.Xmins) (eras []slots.Xmins) {
	first := oldestAbove(all, 0)
	for first != 0 {
		var era slots.Xmins
		for _, x := range all {
			if follows(x.Xmin, first) && slots.Older(x.Xmin, era.Xmin) {
				era.Xmin = x.Xmin
			}
			if follows(x.CatalogXmin, first) && slots.Older(x.CatalogXmin, era.CatalogXmin) {
				era.CatalogXmin = x.CatalogXmin
			}
		}
		eras = append(eras, era)
		if first > math.MaxUint64-eraSpan {
			break
		}
		first = oldestAbove(all, first+eraSpan)
	}
	return eras
}

// oldestAbove returns the oldest id of either kind above floor, or zero.
func oldestAbove(all []slots.Xmins, floor uint64) (oldest uint64) {
	for _, x := range all {
		for _, id := range []uint64{x.Xmin, x.CatalogXmin} {
			if id > floor && slots.Older(id, oldest) {
				oldest = id
			}
		}
	}
	return oldest
}

// follows reports whether id is other, or newer and of the same era.
func follows(id, other uint64) bool { return other != 0 && id >= other && id-other <= eraSpan }

// toldXmins is what the primary has been told.
type toldXmins struct {
	eras []slots.Xmins
	// newest has the highest ids ever sent.
	newest slots.Xmins
}

func (t *toldXmins) is(eras []slots.Xmins) bool { return slices.Equal(t.eras, eras) }

// reconnected stops relying on an id that was moved back: that message may have
// been lost with the connection, or its effect with the primary's crash.
func (t *toldXmins) reconnected() {
	for i := range t.eras {
		if t.eras[i].Xmin < t.newest.Xmin {
			t.eras[i].Xmin = 0
		}
		if t.eras[i].CatalogXmin < t.newest.CatalogXmin {
			t.eras[i].CatalogXmin = 0
		}
	}
}

// feedbackSteps returns the messages that make the primary's slot cover eras, and counts them as sent.
func (t *toldXmins) feedbackSteps(eras []slots.Xmins) (steps []slots.Xmins) {
	for _, era := range eras {
		steps = append(steps, t.stepsTo(era)...)
		t.newest.Xmin = max(t.newest.Xmin, era.Xmin)
		t.newest.CatalogXmin = max(t.newest.CatalogXmin, era.CatalogXmin)
	}
	t.eras = slices.Clone(eras)
	if len(eras) == 0 {
		return []slots.Xmins{{}}
	}
	return steps
}

// stepsTo returns the messages for one era. Each names one of its ids, so an
// invalid era changes nothing.
//
// A field that must move back is cleared first. The era's oldest id keeps enough
// for both fields and is the last to be in the future, so that goes next, and
// the exact pair follows.
func (t *toldXmins) stepsTo(era slots.Xmins) (steps []slots.Xmins) {
	oldest := era.Xmin
	if slots.Older(era.CatalogXmin, oldest) {
		oldest = era.CatalogXmin
	}
	var xminAdvances, catalogXminAdvances bool
	for _, told := range t.eras {
		xminAdvances = xminAdvances || follows(era.Xmin, told.Xmin)
		catalogXminAdvances = catalogXminAdvances || follows(era.CatalogXmin, told.CatalogXmin)
	}
	if era.Xmin != 0 && !xminAdvances {
		steps = append(steps, slots.Xmins{CatalogXmin: oldest})
	}
	if era.CatalogXmin != 0 && !catalogXminAdvances {
		steps = append(steps, slots.Xmins{Xmin: oldest})
	}
	if era.Xmin != 0 && era.CatalogXmin != 0 && era.Xmin != era.CatalogXmin {
		steps = append(steps, slots.Xmins{Xmin: oldest, CatalogXmin: oldest})
	}
	return append(steps, era)
}
