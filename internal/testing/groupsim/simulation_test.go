package groupsim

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
	traceSize = flag.Int("sim.trace", 60, "how many events before a failure to print")
)

const quickSeeds = 2000

// tally counts the events of histories, by name.
type tally map[string]int

// mustHappen keeps the simulation from passing because it has stopped reaching something.
var mustHappen = []string{
	"commit returns", "proxy restarts", "server crashes", "server is rebuilt", "link is cut", "network is partitioned",
	"proxy receives early", "held tail is released", "stale tail is retracted", "connection breaks on the way",
	"disk is replaced", "disk is replaced behind a fence", "learner hears an objection", "learner hears too little",
	"learner learns from every host", "learner learns from its peers", "learner catches up",
	"handover succeeds", "handover fails", "handover is interrupted", "handover is abandoned",
	"handover runs beside another", "handover drops a proxy", "plan leaves out a conflicting proxy",
	"fence is refused", "proxy fails the recheck", "proxy is resumed", "resume is refused",
	"heir dies before it commits", "heir takes a rival's timeline", "proxy leaves a rival's branch",
	"standby needs the archive", "standby is fed by a second proxy",
	"WAL with no quorum is set aside", "proxy stays down", "last failover commits",
}

func TestGroup(t *testing.T) {
	counts := tally{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		if err := newWorld(seed, counts).run(); err != nil {
			trace := traceOf(seed)
			t.Fatalf("seed %d: %v\n\n%s\n\nreplay: go test ./internal/testing/groupsim "+
				"-run 'TestGroup$' -sim.first=%d -sim.count=1 -sim.trace=1000",
				seed, err, strings.Join(trace[max(0, len(trace)-*traceSize):], "\n"), seed)
		}
		counts["histories"]++
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("count: %9d %s", counts[name], name)
	}
	for _, name := range mustHappen {
		if counts[name] == 0 && *seedCount >= quickSeeds {
			t.Errorf("no history had the event %q", name)
		}
	}
}

func TestASeedDecidesAHistory(t *testing.T) {
	for seed := range uint64(20) {
		first := traceOf(seed)
		if !slices.Equal(first, traceOf(seed)) {
			t.Fatalf("seed %d gave two different histories", seed)
		}
	}
}

func traceOf(seed uint64) []string {
	w := newWorld(seed, tally{})
	w.tracing = true
	err := w.run()
	return append(w.trace, fmt.Sprint("outcome: ", err))
}
