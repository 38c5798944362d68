package groupsim

import (
	"fmt"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/seeds"
)

const (
	quickSeeds = 2000
	traceSize  = 60
)

var runner = seeds.NewRunner("./internal/testing/groupsim", quickSeeds, traceSize)

type tally = seeds.Tally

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
	"WAL with no quorum is set aside", "proxy stays down", "last failover commits", "proxy acknowledges ahead",
}

func TestGroup(t *testing.T) {
	simulate := func(seed uint64, counts tally) error { return newWorld(seed, counts).run() }
	runner.Run(t, simulate, traceOf, mustHappen)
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
