package plan

import (
	"testing"

	"github.com/walproxy/walproxy/internal/ballot"
)

func TestASealPassesOnOnlyLosslessHandovers(t *testing.T) {
	const earlier, promise = ballot.Ballot(64), ballot.Ballot(128)
	onSecond := func(b ballot.Ballot) *Proxy { return followedUnder(b, held(second, "abcd")) }
	for name, c := range map[string]struct {
		counted []*Proxy
		streak  int
	}{
		"after a lossless one":        {[]*Proxy{onSecond(earlier), held(first, "ab")}, 2},
		"one proxy missed its ballot": {[]*Proxy{onSecond(earlier), onSecond(0)}, 2},
		"no proxy has forked yet":     {one("abc", "ab"), 2},
		"after a lossy one":           {[]*Proxy{onSecond(earlier.Lossy()), held(first, "ab")}, 1},
		"after a promotion by hand":   {[]*Proxy{onSecond(0), held(first, "ab")}, 1},
	} {
		if got := Seal(promise, second, c.counted).Streak(); got != c.streak {
			t.Errorf("%s: the streak is %d, want %d", name, got, c.streak)
		}
	}
}
