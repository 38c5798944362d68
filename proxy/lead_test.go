package proxy

import (
	"slices"
	"testing"
	"time"
)

func TestTheTapRestsLongerEachTimeItDoesNotPay(t *testing.T) {
	var policy tapPolicy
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

func TestALeadSavesAtMostOneFlush(t *testing.T) {
	var meter leadMeter
	meter.measure(true)
	meter.flushNanos.Store(int64(time.Millisecond))
	for i := range lsn(fewestSamples) {
		end := 100 * (i + 1)
		if i%2 == 0 {
			meter.arrivals = append(meter.arrivals, arrival{end, time.Now().Add(-time.Hour)})
		}
		meter.confirmed(end)
		meter.arrived(end) // too late to count, now or for the next
	}
	for range 2 * fewestSamples {
		meter.confirmed(meter.end + 2*bulkConfirmation) // counts for nothing
	}
	samples, enough := meter.take()
	if !enough {
		t.Fatal("too few samples")
	}
	if lead, gain := samples.means(); lead < time.Hour/2 || gain != time.Millisecond/2 {
		t.Errorf("with every other commit an hour early, the lead is %s and the gain %s", lead, gain)
	}
}

func TestPacingHoldsBackOnlyABusyStream(t *testing.T) {
	const interval = 5 * time.Millisecond
	var p pacing
	now := time.Now()
	for range 3 {
		for round := range 3 * paceBurst {
			wait := max(0, p.wait(now, interval))
			if want := time.Duration(min(1, round/paceBurst)) * interval; wait != want {
				t.Fatalf("round %d of a burst waits %s, want %s", round, wait, want)
			}
			now = now.Add(wait)
		}
		now = now.Add(time.Second)
	}
	if wait := p.wait(now, 0); wait > 0 {
		t.Errorf("with no batch delay, a round waits %s", wait)
	}
}
