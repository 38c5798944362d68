package fanout

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

func reachOf(write, flush, apply wal.LSN, met bool) reach { return reach{write, flush, apply, met} }

// counted returns the candidates, and requires the tally to agree with them.
func (b *bench) counted() []quorum.Standby {
	b.t.Helper()
	rule := b.Settings.Get().Rule
	got := reachOf(b.Reached(rule))
	candidates := b.Candidates(nil)
	if want := reachOf(rule.Reached(candidates)); got != want {
		b.t.Fatalf("%s has reached %+v, and its candidates %+v have reached %+v", rule, got, candidates, want)
	}
	return candidates
}

func TestTheTallyFollowsClientsAndReloads(t *testing.T) {
	rules := []string{"", "ANY 2 (*)", "FIRST 2 (c, *)", "b, a", "ANY 3 (a, B)", "FIRST 3 (*)"}
	b := newBench(t)
	// The acknowledger looks only when it is told to.
	var heard atomic.Pointer[reach]
	heard.Store(&reach{})
	b.OnQuorumChange(func() { heard.Store(new(reachOf(b.Reached(b.Settings.Get().Rule)))) })

	random := rand.New(rand.NewPCG(1, 2))
	var standbys []*standby
	for step := range 500 {
		switch choice, at := random.IntN(20), random.IntN(max(1, len(standbys))); {
		case choice == 0:
			b.Reload(fmt.Sprintf("synchronous_standby_names: %q", rules[random.IntN(len(rules))]))
		case choice == 1 && len(standbys) > 0:
			standbys[at].Close()
			standbys = slices.Delete(standbys, at, at+1)
			b.Until("it to leave", func() bool { return len(b.All()) == len(standbys) })
		case choice < 5 && len(standbys) < 8, len(standbys) == 0:
			joined := b.standby(string("abc"[random.IntN(3)]))
			joined.report(0)
			standbys = append(standbys, joined)
		default: // now and then beyond what it was sent
			s := standbys[at]
			s.report(fixture.Start + wal.LSN(random.IntN(len(s.received)+20)))
		}
		if want := reachOf(b.Settings.Get().Rule.Reached(b.counted())); *heard.Load() != want {
			t.Fatalf("step %d: announced %+v, want %+v", step, *heard.Load(), want)
		}
	}
}

func TestAReportThatLeavesTheQuorumWhereItWasIsNotAnnounced(t *testing.T) {
	b := newBench(t, "synchronous_standby_names: ANY 1 (*)")
	first, second := b.standby("a"), b.standby("b")
	second.report(0)
	first.report(first.end())
	changes := b.quorumChanges.Load()
	second.report(second.end())
	if b.quorumChanges.Load() != changes {
		t.Error("the acknowledger was called for nothing")
	}
}
