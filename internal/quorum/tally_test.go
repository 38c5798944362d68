package quorum

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/jackc/pglogrepl"
)

func TestTallyMatchesReached(t *testing.T) {
	met := 0
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 1))
		name := func() string { return string("abcdAB*"[random.IntN(7)]) }
		spread := 2 + random.IntN(50) // few positions make ties, and many zeros
		lsn := func() pglogrepl.LSN { return pglogrepl.LSN(random.IntN(spread)) }
		standbys := make([]Standby, 1+random.IntN(40))
		for i := range standbys {
			standbys[i].Name = name()
		}
		rule := &Rule{anyOf: random.IntN(2) == 0, need: 1 + random.IntN(1+random.IntN(len(standbys)))}
		for range 1 + random.IntN(4) {
			rule.names = append(rule.names, name())
		}

		tally := NewTally(rule)
		for step := range 300 {
			id := random.IntN(len(standbys))
			if s := &standbys[id]; random.IntN(8) == 0 {
				*s = Standby{Name: name()} // another takes its place
				tally.Remove(uint64(id))
			} else {
				s.Write, s.Flush, s.Apply = lsn(), lsn(), lsn()
				tally.Set(uint64(id), *s)
			}
			got, want := outcomeOf(tally.Reached()), outcomeOf(rule.Reached(standbys))
			if got != want {
				t.Fatalf("seed %d, step %d: %s over %v is %+v, want %+v", seed, step, rule, standbys, got, want)
			}
			if got.ok {
				met++
			}
		}
	}
	if met < 10_000 {
		t.Errorf("a quorum was met in only %d steps", met)
	}
}

type outcome struct {
	write, flush, apply pglogrepl.LSN
	ok                  bool
}

func outcomeOf(write, flush, apply pglogrepl.LSN, ok bool) outcome {
	return outcome{write, flush, apply, ok}
}

func TestATallyOfNoRuleIsNeverReached(t *testing.T) {
	tally := NewTally(nil)
	tally.Set(1, Standby{"a", 1, 1, 1})
	if got := outcomeOf(tally.Reached()); got.ok {
		t.Errorf("got %+v", got)
	}
}

// BenchmarkReport has every standby report each commit, as it would cost with a Tally and without.
func BenchmarkReport(b *testing.B) {
	for _, method := range []string{"ANY", "FIRST"} {
		for _, list := range []string{"star", "names"} {
			for _, need := range []string{"2", "half"} {
				for _, count := range []int{50, 2000} {
					rule, standbys := crowd(method, list, need, count)
					b.Run(fmt.Sprintf("%s/%s/%s/%d/tally", method, need, list, count), func(b *testing.B) {
						tally := NewTally(rule)
						for id, standby := range standbys {
							tally.Set(uint64(id), standby)
						}
						reportInTurn(b, standbys, func(id int) {
							tally.Set(uint64(id), standbys[id])
							tally.Reached()
						})
					})
					b.Run(fmt.Sprintf("%s/%s/%s/%d/plain", method, need, list, count), func(b *testing.B) {
						reportInTurn(b, standbys, func(int) { rule.Reached(standbys) })
					})
				}
			}
		}
	}
}

func crowd(method, list, need string, count int) (*Rule, []Standby) {
	rule := &Rule{anyOf: method == "ANY", need: map[string]int{"2": 2, "half": count / 2}[need]}
	standbys := make([]Standby, count)
	for i := range standbys {
		standbys[i] = Standby{fmt.Sprint("standby", i), 1, 1, 1}
		rule.names = append(rule.names, standbys[i].Name)
	}
	if list == "star" {
		rule.names = []string{"*"}
	}
	return rule, standbys
}

func reportInTurn(b *testing.B, standbys []Standby, take func(id int)) {
	order := rand.New(rand.NewPCG(1, 2)).Perm(len(standbys))
	first := 1 + standbys[order[0]].Flush // beyond those of an earlier run
	for n := 0; b.Loop(); n++ {
		id, commit := order[n%len(order)], first+pglogrepl.LSN(n/len(order))
		s := &standbys[id]
		s.Write, s.Flush, s.Apply = commit, commit, commit
		take(id)
	}
}
