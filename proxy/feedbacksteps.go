package proxy

import "slices"

// A primary's slot is awkward to steer. It ignores an id older than its own
// unless that is cleared first. And it silently ignores a whole message if
// either id is in the future or more than eraSpan in the past, which the proxy
// cannot judge, so a plain minimum would let one client void the others' holds.

// eraSpan is the furthest apart that two ids can be if the primary accepts both.
const eraSpan = 1 << 31

// erasOf groups ids that could be valid together, and returns the oldest of
// each group, oldest first. Unless a client is confused there is at most one.
func erasOf(holds []hold) (eras []hold) {
	for floor := uint64(0); ; {
		var first uint64
		for _, h := range holds {
			for _, id := range []uint64{h.Xmin, h.CatalogXmin} {
				if id > floor && older(id, first) {
					first = id
				}
			}
		}
		if first == 0 {
			return eras
		}
		var era hold
		for _, h := range holds {
			if follows(h.Xmin, first) && older(h.Xmin, era.Xmin) {
				era.Xmin = h.Xmin
			}
			if follows(h.CatalogXmin, first) && older(h.CatalogXmin, era.CatalogXmin) {
				era.CatalogXmin = h.CatalogXmin
			}
		}
		eras, floor = append(eras, era), max(first, first+eraSpan)
		if floor == first { // the sum overflowed
			return eras
		}
	}
}

// follows reports whether id is other, or newer and of the same era.
func follows(id, other uint64) bool { return other != 0 && id >= other && id-other <= eraSpan }

// toldHolds is what the primary has been told.
type toldHolds struct {
	eras []hold
	// newest has the highest ids ever sent.
	newest hold
}

func (t *toldHolds) is(eras []hold) bool { return slices.Equal(t.eras, eras) }

// reconnected stops relying on a hold that was lowered: that message may have
// been lost with the connection, or its effect with the primary's crash.
func (t *toldHolds) reconnected() {
	for i := range t.eras {
		if t.eras[i].Xmin < t.newest.Xmin {
			t.eras[i].Xmin = 0
		}
		if t.eras[i].CatalogXmin < t.newest.CatalogXmin {
			t.eras[i].CatalogXmin = 0
		}
	}
}

// feedbackSteps returns the messages that make the primary's slot cover eras,
// and counts them as sent.
//
// Each message of an era names one of its ids, so an invalid era changes nothing.
// Its oldest id holds back enough for both fields and is the last to be in the
// future, so that goes first and the exact pair follows.
func (t *toldHolds) feedbackSteps(eras []hold) (steps []hold) {
	for _, era := range eras {
		oldest := era.Xmin
		if older(era.CatalogXmin, oldest) {
			oldest = era.CatalogXmin
		}
		if era.Xmin != 0 && !slices.ContainsFunc(t.eras, func(told hold) bool { return follows(era.Xmin, told.Xmin) }) {
			steps = append(steps, hold{0, oldest})
		}
		if era.CatalogXmin != 0 && !slices.ContainsFunc(t.eras, func(told hold) bool { return follows(era.CatalogXmin, told.CatalogXmin) }) {
			steps = append(steps, hold{oldest, 0})
		}
		if era.Xmin != 0 && era.CatalogXmin != 0 && era.Xmin != era.CatalogXmin {
			steps = append(steps, hold{oldest, oldest})
		}
		steps = append(steps, era)
		t.newest = hold{max(t.newest.Xmin, era.Xmin), max(t.newest.CatalogXmin, era.CatalogXmin)}
	}
	if t.eras = slices.Clone(eras); len(eras) == 0 {
		return []hold{{}}
	}
	return steps
}
