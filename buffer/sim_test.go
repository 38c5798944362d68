package buffer

// The simulation runs real Logs over simulated disks and peers, with no
// goroutines, so a seed decides everything. A flush, or work that Run would do
// in the background, is a step like any other, and steps overlap by running
// inside each other's I/O calls.

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

var (
	firstSeed = flag.Uint64("sim.first", 0, "the first seed to simulate")
	seedCount = flag.Uint64("sim.count", quickSeeds, "how many seeds to simulate")
	traceSize = flag.Int("sim.trace", 30, "how many steps before a failure to print")
)

const quickSeeds = 500

// tally counts what histories did, by name.
type tally map[string]int

// mustHappen keeps the simulation from passing because it has stopped reaching something.
var mustHappen = []string{
	"commits acknowledged", "commits set aside", "crashes in a fork", "crashes in recovery", "crashes",
	"early bytes through a chain", "failed flushes", "forks below confirmed", "forks", "full disks", "handovers",
	"held tails recovered", "impostors refused", "overlapping steps", "power losses", "primary crashes",
	"reads from files", "retractions", "segments recycled", "tails released", "taps refused",
}

func TestSimulation(t *testing.T) {
	counts := tally{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		if err := newWorld(seed, counts).run(); err != nil {
			again := newWorld(seed, tally{})
			again.tracing = true
			_ = again.run() // fails in the same way
			t.Fatalf("seed %d: %v\n\n%s\n\n"+
				"replay: go test ./buffer -run 'TestSimulation$' -sim.first=%d -sim.count=1 -sim.trace=1000",
				seed, err, strings.Join(again.trace[max(0, len(again.trace)-*traceSize):], "\n"), seed)
		}
		counts["histories"]++
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("count: %d %s", counts[name], name)
	}
	for _, name := range mustHappen {
		if counts[name] == 0 && *seedCount >= quickSeeds {
			t.Errorf("no history had %s", name)
		}
	}
}

func TestSimulationRepeatsItself(t *testing.T) {
	for seed := range uint64(20) {
		var traces [2]string
		for i := range traces {
			w := newWorld(seed, tally{})
			w.tracing = true
			traces[i] = fmt.Sprint(w.run(), w.trace, w.random.Uint64())
		}
		if traces[0] != traces[1] {
			t.Fatalf("seed %d gave two different histories", seed)
		}
	}
}
