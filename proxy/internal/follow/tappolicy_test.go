package follow

import (
	"slices"
	"testing"
	"time"
)

func TestTheTapRestsLongerEachTimeItDoesNotPay(t *testing.T) {
	policy := newTapPolicy()
	var rests []time.Duration
	for range 6 * poorRoundsToRest {
		if rest := policy.judge(worthwhileGain - 1); rest > 0 {
			rests = append(rests, rest/time.Second)
		}
	}
	if want := []time.Duration{5, 10, 20, 40, 60, 60}; !slices.Equal(rests, want) {
		t.Errorf("rested for %d seconds, want %d", rests, want)
	}
	for round := range 10 * poorRoundsToRest {
		gain := time.Duration(0)
		if round%poorRoundsToRest == 0 {
			gain = worthwhileGain
		}
		if policy.judge(gain) != 0 {
			t.Fatal("a short poor spell rested the tap")
		}
	}
}
