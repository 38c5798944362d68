package quorum

import "github.com/jackc/pglogrepl"

// idBits is how much of a seat's precedence is its id. The rest is its priority.
const idBits = 40

// Tally is Rule.Reached for standbys that report one at a time. A report costs
// it the logarithm of their number, and the result costs nothing.
type Tally struct {
	rule  *Rule
	seats map[uint64]*seat
	// chosen has the best-placed candidates in its top. It is nil under ANY, where all count.
	chosen *ranking
	// positions rank the write, flush and apply positions of those that count.
	positions [3]*ranking
}

// A seat is a candidate.
type seat struct {
	reported   [3]pglogrepl.LSN
	precedence entry
	positions  [3]entry
}

// NewTally returns a Tally with no standbys.
func NewTally(rule *Rule) *Tally {
	t := &Tally{rule: rule, seats: map[uint64]*seat{}}
	for kind := range t.positions {
		t.positions[kind] = newRanking(rule.Need())
	}
	if rule != nil && !rule.anyOf {
		t.chosen = newRanking(rule.need)
	}
	return t
}

// Set takes a standby's report. An id is below 2^40 and keeps its name. Of
// equal priorities, the lower id goes first.
func (t *Tally) Set(id uint64, standby Standby) {
	if standby.Flush == 0 || t.rule == nil {
		t.Remove(id)
		return
	}
	reported := [3]pglogrepl.LSN{standby.Write, standby.Flush, standby.Apply}
	if s := t.seats[id]; s != nil {
		s.reported = reported
		t.rank(s)
	} else if priority := t.rule.priority(standby.Name); priority >= 0 {
		t.add(id, priority, &seat{reported: reported})
	}
}

func (t *Tally) add(id uint64, priority int, s *seat) {
	t.seats[id] = s
	if t.chosen != nil {
		s.precedence.seat = s
		if _, displaced := t.chosen.set(&s.precedence, ^(uint64(priority)<<idBits | id)); displaced != nil {
			t.unrank(displaced.seat)
		}
	}
	t.rank(s)
}

// Remove forgets a standby, if it is a candidate.
func (t *Tally) Remove(id uint64) {
	s := t.seats[id]
	if s == nil {
		return
	}
	delete(t.seats, id)
	t.unrank(s)
	if t.chosen != nil {
		if successor := t.chosen.remove(&s.precedence); successor != nil {
			t.rank(successor.seat)
		}
	}
}

// rank enters a seat's positions, if it counts.
func (t *Tally) rank(s *seat) {
	if t.chosen != nil && !t.chosen.isInTop(&s.precedence) {
		return
	}
	for kind, position := range s.reported {
		t.positions[kind].set(&s.positions[kind], uint64(position))
	}
}

func (t *Tally) unrank(s *seat) {
	for kind := range s.positions {
		t.positions[kind].remove(&s.positions[kind])
	}
}

// Reached is Rule.Reached of each standby's last report, in the order of their ids.
func (t *Tally) Reached() (write, flush, apply pglogrepl.LSN, ok bool) {
	if t.rule == nil || len(t.seats) < t.rule.need {
		return 0, 0, 0, false
	}
	return pglogrepl.LSN(t.positions[0].last()), pglogrepl.LSN(t.positions[1].last()),
		pglogrepl.LSN(t.positions[2].last()), true
}
