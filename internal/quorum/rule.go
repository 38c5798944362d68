// Package quorum reads PostgreSQL's synchronous_standby_names and computes how
// far the standbys it names have got. It does no I/O and holds no locks.
package quorum

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
)

// Rule is a parsed synchronous_standby_names. It is immutable. The nil Rule
// lists nobody and is never reached.
type Rule struct {
	anyOf bool // ANY; otherwise names are in order of priority
	need  int
	names []string
}

// Standby is a streaming client and the positions it last reported.
type Standby struct {
	Name                string
	Write, Flush, Apply pglogrepl.LSN
}

// Need returns how many standbys must report a position.
func (r *Rule) Need() int {
	if r == nil {
		return 0
	}
	return r.need
}

// Names reports whether the rule lists applicationName, itself or through "*".
func (r *Rule) Names(applicationName string) bool {
	return r != nil && r.priority(applicationName) >= 0
}

// NamesAll reports whether the rule has a "*".
func (r *Rule) NamesAll() bool { return r != nil && slices.Contains(r.names, "*") }

// Without returns the rule's names that match none of some application names, each once and "*" aside.
func (r *Rule) Without(applicationNames []string) (rest []string) {
	seen := append([]string{"*"}, applicationNames...)
	for _, name := range r.names {
		if !slices.ContainsFunc(seen, func(other string) bool { return equalFoldASCII(name, other) }) {
			rest = append(rest, name)
			seen = append(seen, name)
		}
	}
	return rest
}

// String returns the rule in a form that Parse reads back.
func (r *Rule) String() string {
	if r == nil {
		return ""
	}
	method := "FIRST"
	if r.anyOf {
		method = "ANY"
	}
	names := make([]string, len(r.names))
	for i, name := range r.names {
		names[i] = quote(name)
	}
	return fmt.Sprintf("%s %d (%s)", method, r.need, strings.Join(names, ", "))
}

// stackCandidates is how many candidates Reached handles without allocating.
const stackCandidates = 32

type candidate struct{ priority, index int }

// Reached returns the positions that satisfy the rule, and false while there
// are too few candidates: listed standbys that report a flush position.
//
// Under FIRST, the slowest of the best-placed candidates counts, and equal
// priorities go by slice order. Under ANY, each of the three positions is the
// Need-th highest, whichever standbys hold it.
func (r *Rule) Reached(standbys []Standby) (write, flush, apply pglogrepl.LSN, ok bool) {
	if r == nil {
		return 0, 0, 0, false
	}
	candidates := make([]candidate, 0, stackCandidates)
	for i, s := range standbys {
		if priority := r.priority(s.Name); priority >= 0 && s.Flush != 0 {
			candidates = append(candidates, candidate{priority, i})
		}
	}
	if len(candidates) < r.need {
		return 0, 0, 0, false
	}
	if !r.anyOf {
		slices.SortStableFunc(candidates, func(a, b candidate) int { return a.priority - b.priority })
		candidates = candidates[:r.need]
	}
	nthHighest := func(position func(Standby) pglogrepl.LSN) pglogrepl.LSN {
		positions := make([]pglogrepl.LSN, 0, stackCandidates)
		for _, c := range candidates {
			positions = append(positions, position(standbys[c.index]))
		}
		slices.Sort(positions)
		return positions[len(positions)-r.need]
	}
	return nthHighest(func(s Standby) pglogrepl.LSN { return s.Write }),
		nthHighest(func(s Standby) pglogrepl.LSN { return s.Flush }),
		nthHighest(func(s Standby) pglogrepl.LSN { return s.Apply }), true
}

// priority returns the place of the first entry that matches, or -1.
func (r *Rule) priority(applicationName string) int {
	for i, name := range r.names {
		if name == "*" || equalFoldASCII(name, applicationName) {
			return i
		}
	}
	return -1
}

// equalFoldASCII folds only ASCII letters, as PostgreSQL does.
func equalFoldASCII(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if a[i] != b[i] && (!isLetter(a[i]) || a[i]^0x20 != b[i]) {
			return false
		}
	}
	return true
}
