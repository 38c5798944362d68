package quorum

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
)

func TestNames(t *testing.T) {
	rule := &Rule{need: 1, names: []string{"Alpha", "é", "a@"}}
	for name, want := range map[string]bool{
		"aLPHA": true, "é": true, "É": false, "a`": false, "alph": false, "": false,
	} {
		if got := rule.Names(name); got != want {
			t.Errorf("Names(%q) = %t", name, got)
		}
	}
}

func TestNilRule(t *testing.T) {
	var rule *Rule
	if _, _, _, ok := rule.Reached([]Standby{{"a", 1, 1, 1}}); ok || rule.Names("a") || rule.Need() != 0 {
		t.Error("the nil rule counts a standby")
	}
}

// reference takes each position to be the highest that enough standbys have.
func reference(rule *Rule, standbys []Standby) (reached [3]pglogrepl.LSN, ok bool) {
	var chosen []Standby
	taken := map[int]bool{}
	for _, name := range rule.names {
		for i, s := range standbys {
			listed := name == "*" || strings.EqualFold(name, s.Name)
			if !taken[i] && s.Flush != 0 && listed && (rule.anyOf || len(chosen) < rule.need) {
				chosen = append(chosen, s)
				taken[i] = true
			}
		}
	}
	for kind := range reached {
		for position := range pglogrepl.LSN(positions) {
			have := 0
			for _, s := range chosen {
				if [3]pglogrepl.LSN{s.Write, s.Flush, s.Apply}[kind] >= position {
					have++
				}
			}
			if have >= rule.need {
				reached[kind] = position
			}
		}
	}
	return reached, len(chosen) >= rule.need
}

const positions = 10

func TestReachedMatchesReference(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func() string { return string("abcdAB*"[random.IntN(7)]) }
	lsn := func() pglogrepl.LSN { return pglogrepl.LSN(random.IntN(positions)) }
	for range 5000 {
		rule := &Rule{anyOf: random.IntN(2) == 0, need: 1 + random.IntN(4)}
		for range 1 + random.IntN(4) {
			rule.names = append(rule.names, name())
		}
		standbys := make([]Standby, random.IntN(1+random.IntN(3*stackCandidates)))
		for i := range standbys {
			standbys[i] = Standby{name(), lsn(), lsn(), lsn()}
		}
		want, wantOK := reference(rule, standbys)
		write, flush, apply, ok := rule.Reached(standbys)
		if ok != wantOK || want != [3]pglogrepl.LSN{write, flush, apply} {
			t.Fatalf("%s over %v = %s %s %s %t; want %v %t", rule, standbys, write, flush, apply, ok, want, wantOK)
		}
	}
}

func TestReachedDoesNotAllocate(t *testing.T) {
	standbys := []Standby{{"c", 3, 3, 3}, {"b", 2, 2, 2}, {"a", 1, 1, 1}}
	for _, anyOf := range []bool{false, true} {
		rule := &Rule{anyOf, 2, []string{"a", "b", "c"}}
		if n := testing.AllocsPerRun(100, func() { rule.Reached(standbys) }); n != 0 {
			t.Errorf("%s allocates %v times", rule, n)
		}
	}
}
