package buffer

// The simulation runs real Logs over simulated disks and peers, with no
// goroutines, so a seed decides everything. A flush, or work that Run would do
// in the background, is a step like any other, and steps overlap by running
// inside each other's I/O calls.

import (
	"fmt"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/seeds"
)

const (
	quickSeeds = 500
	traceSize  = 30
)

var runner = seeds.NewRunner("./buffer", quickSeeds, traceSize)

type tally = seeds.Tally

// mustHappen keeps the simulation from passing because it has stopped reaching something.
var mustHappen = []string{
	"commits acknowledged", "commits set aside", "crashes in a fork", "crashes in recovery", "crashes",
	"early bytes through a chain", "failed flushes", "forks below confirmed", "forks", "full disks", "handovers",
	"held tails recovered", "impostors refused", "overlapping steps", "power losses", "primary crashes",
	"reads from files", "retractions", "segments recycled", "tails released", "taps refused",
	"commits acknowledged ahead", "acknowledgements ahead through a chain", "handovers of commits acknowledged ahead",
	"remnants beyond a hole read", "taps on another server", "forks before the oldest WAL", "writers that made room",
}

func TestSimulation(t *testing.T) {
	simulate := func(seed uint64, counts tally) error { return newWorld(seed, counts).run() }
	trace := func(seed uint64) []string {
		w := newWorld(seed, tally{})
		w.tracing = true
		_ = w.run() // fails in the same way
		return w.trace
	}
	runner.Run(t, simulate, trace, mustHappen)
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
