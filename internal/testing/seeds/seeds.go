// Package seeds runs a simulation's histories, one for each seed that its flags choose.
package seeds

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"
)

// Tally counts what histories did, by name.
type Tally map[string]int

// Runner has the flags of one simulation.
type Runner struct {
	dir          string
	quickSeeds   uint64
	first, count *uint64
	traceSize    *int
}

// NewRunner declares the flags, with their defaults, for the package in dir.
func NewRunner(dir string, quickSeeds uint64, traceSize int) Runner {
	return Runner{
		dir:        dir,
		quickSeeds: quickSeeds,
		first:      flag.Uint64("sim.first", 0, "the first seed to simulate"),
		count:      flag.Uint64("sim.count", quickSeeds, "how many seeds to simulate"),
		traceSize:  flag.Int("sim.trace", traceSize, "how many steps before a failure to print"),
	}
}

// Run fails at the first history that does, and prints the end of its trace.
// Unless the run is short, each of mustHappen must also have been counted.
func (r Runner) Run(
	t *testing.T, simulate func(seed uint64, counts Tally) error, trace func(seed uint64) []string, mustHappen []string,
) {
	t.Helper()
	counts := Tally{}
	for seed := *r.first; seed < *r.first+*r.count; seed++ {
		if err := simulate(seed, counts); err != nil {
			steps := trace(seed)
			t.Fatalf("seed %d: %v\n\n%s\n\nreplay: go test %s -run '%s$' -sim.first=%d -sim.count=1 -sim.trace=1000",
				seed, err, strings.Join(steps[max(0, len(steps)-*r.traceSize):], "\n"), r.dir, t.Name(), seed)
		}
		counts["histories"]++
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("count: %9d %s", counts[name], name)
	}
	for _, name := range mustHappen {
		if counts[name] == 0 && *r.count >= r.quickSeeds {
			t.Errorf("no history had %q", name)
		}
	}
}
