package slots

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

// This file is what a group knows of its slots. It does no I/O, and reads no clock.
//
// A ledger has no tombstones. It counts the writes that it has seen, so whatever
// it has seen and does not have was dropped or replaced.

// maxWriters bounds Seen, which grows by one with each start of a proxy that goes on to write.
const maxWriters = 1000

// A dot names one write. Each run of a proxy is a writer of its own, so a
// crash, a new disk or a restored backup never makes a dot twice.
type dot struct {
	Writer string `json:"writer"`
	Serial uint64 `json:"serial"`
}

func (d dot) compare(other dot) int {
	return cmp.Or(cmp.Compare(d.Writer, other.Writer), cmp.Compare(d.Serial, other.Serial))
}

// needs are what a slot asks of every proxy.
type needs struct {
	Restart  wal.LSN `json:"restart_lsn,omitzero"`
	Timeline uint32  `json:"timeline,omitzero"`
	Xmins
	Invalidated bool `json:"invalidated,omitzero"`
	ForMember   bool `json:"for_member,omitzero"`
}

// A hold is one proxy's word on a slot. A slot has several if they were written without knowledge of each other.
type hold struct {
	// Birth is the write that made the slot. It tells the slot from an earlier one of the same name.
	Birth dot `json:"birth"`
	Write dot `json:"write"`
	needs
}

func (h hold) compare(other hold) int {
	return cmp.Or(h.Birth.compare(other.Birth), h.Write.compare(other.Write))
}

type ledger struct {
	// Seen has the last serial of each writer.
	Seen map[string]uint64 `json:"seen"`
	// Slots has sorted lists, which are replaced and never changed.
	Slots map[string][]hold `json:"slots"`
}

func newLedger() ledger { return ledger{Seen: map[string]uint64{}, Slots: map[string][]hold{}} }

func (l ledger) clone() ledger { return ledger{Seen: maps.Clone(l.Seen), Slots: maps.Clone(l.Slots)} }

func (l ledger) equal(other ledger) bool {
	return maps.Equal(l.Seen, other.Seen) && maps.EqualFunc(l.Slots, other.Slots, slices.Equal)
}

func (l ledger) saw(d dot) bool { return d.Serial <= l.Seen[d.Writer] }

// write makes a slot, or else replaces its holds, but for those that are spared.
func (l ledger) write(name string, at dot, n needs, spared func(hold) bool) {
	var holds []hold
	for _, old := range l.Slots[name] {
		if spared(old) {
			holds = append(holds, old)
		}
		holds = append(holds, hold{Birth: old.Birth, Write: at, needs: n})
	}
	if holds == nil {
		holds = []hold{{Birth: at, Write: at, needs: n}}
	}
	l.Slots[name] = tidy(holds)
	l.Seen[at.Writer] = at.Serial
}

func (l ledger) drop(name string) { delete(l.Slots, name) }

// merge returns all that either ledger knows. Order and repetition make no difference.
func merge(a, b ledger) ledger {
	merged := newLedger()
	for _, pair := range [][2]ledger{{a, b}, {b, a}} {
		own, other := pair[0], pair[1]
		for writer, serial := range own.Seen {
			merged.Seen[writer] = max(merged.Seen[writer], serial)
		}
		for name, holds := range own.Slots {
			for _, h := range holds {
				if !other.hasEnded(name, h) {
					merged.Slots[name] = tidy(append(merged.Slots[name], h))
				}
			}
		}
	}
	return merged
}

// hasEnded reports that a hold was replaced, or its slot dropped. A drop ends
// even holds that it never saw, such as the last words of a proxy that died.
func (l ledger) hasEnded(name string, h hold) bool {
	holds := l.Slots[name]
	if slices.ContainsFunc(holds, func(own hold) bool { return own.Birth == h.Birth }) {
		return l.saw(h.Write) && !slices.Contains(holds, h)
	}
	return l.saw(h.Birth)
}

func tidy(holds []hold) []hold {
	slices.SortFunc(holds, hold.compare)
	return slices.Compact(holds)
}

// forgetOldWriters keeps Seen within maxWriters and those that a hold names. The price is
// that a proxy which was away for so many restarts may bring a dropped slot back.
func (l ledger) forgetOldWriters() {
	if len(l.Seen) <= maxWriters {
		return
	}
	named := map[string]bool{}
	for _, holds := range l.Slots {
		for _, h := range holds {
			named[h.Birth.Writer] = true
			named[h.Write.Writer] = true
		}
	}
	oldestFirst := slices.Sorted(maps.Keys(l.Seen))
	for _, writer := range oldestFirst[:len(oldestFirst)-maxWriters] {
		if !named[writer] {
			delete(l.Seen, writer)
		}
	}
}

// check refuses what no proxy would have written.
func (l ledger) check() error {
	for name, holds := range l.Slots {
		if err := protocol.CheckSlotName(name); err != nil {
			return err
		}
		isUnseen := func(h hold) bool { return !l.saw(h.Birth) || !l.saw(h.Write) }
		if len(holds) == 0 || len(holds) > maxHolds || slices.ContainsFunc(holds, isUnseen) {
			return errors.New("the holds of slot " + name + " are impossible")
		}
	}
	return nil
}

// maxHolds is room for sixteen proxies that each made a slot of one name, and then all used it.
const maxHolds = 16 * 16

// combine returns what covers all the holds, on a log with this history. A position
// below oldest counts only if there is no other: it must not cost a better one its WAL.
func combine(holds []hold, history wal.History, oldest wal.LSN) needs {
	var all needs
	var unreachable wal.LSN
	for _, h := range holds {
		if fork, ended := history.Shared(h.Timeline); ended {
			h.Restart = min(h.Restart, fork)
		}
		if h.Restart < oldest {
			unreachable = max(unreachable, h.Restart)
		} else if Older(uint64(h.Restart), uint64(all.Restart)) {
			all.Restart = h.Restart
		}
		all.cover(h.Xmins)
		all.Invalidated = all.Invalidated || h.Invalidated
		all.ForMember = all.ForMember || h.ForMember
	}
	all.Restart = cmp.Or(all.Restart, unreachable)
	all.Invalidated = all.Invalidated && all.Restart == 0
	return all
}
