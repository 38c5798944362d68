package follow

import (
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

func TestWhoMayStateAHorizon(t *testing.T) {
	for _, c := range []struct {
		terms         aheadTerms
		tap, upstream bool
	}{
		{aheadTerms{wanted: true, upstream: ofPrimary}, true, false},
		{aheadTerms{wanted: true, upstream: ofProxy}, false, true},
		{aheadTerms{wanted: true, upstream: ofStandby}, false, false},
		{aheadTerms{upstream: ofPrimary}, false, false},
		{aheadTerms{upstream: ofProxy}, false, false},
	} {
		if c.terms.trustsTap() != c.tap || c.terms.trustsUpstream() != c.upstream {
			t.Errorf("%+v trusts the tap: %t, and the upstream: %t",
				c.terms, c.terms.trustsTap(), c.terms.trustsUpstream())
		}
	}
}

func TestAHorizonThatWasNotAskedForIsRefused(t *testing.T) {
	payload := protocol.Horizon{At: 100}.Append(nil)[5:]
	if takeHorizon(payload, false, func(wal.LSN) { t.Error("it was applied") }) == nil {
		t.Error("it gave no error")
	}
}

func TestAheadALeadSavesTheRoundTripToo(t *testing.T) {
	meter := newLeadMeter()
	meter.measure(true)
	if meter.startRoundTrip() {
		t.Error("a tap with no horizon is timed")
	}
	meter.setAhead(true)
	if !meter.startRoundTrip() || meter.startRoundTrip() {
		t.Fatal("a tap with a horizon is not asked just once")
	}
	meter.trips.asked = time.Now().Add(-time.Minute)
	meter.endRoundTrip()
	meter.flushNanos.Store(int64(time.Minute))
	meter.arrivals = []arrival{{100, time.Now().Add(-time.Hour)}}
	meter.confirmed(100)
	if gain := meter.samples.gain.Truncate(time.Minute); gain != 2*time.Minute {
		t.Errorf("a flush and a round trip of a minute each gain %s", gain)
	}
	meter.setFarQuorum(true)
	if gain := meter.gainOf(time.Hour); gain != time.Hour {
		t.Errorf("with a far proxy to wait for, a lead of an hour gains %s", gain)
	}
}
