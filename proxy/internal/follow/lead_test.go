package follow

import (
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

func TestALeadSavesAtMostOneFlush(t *testing.T) {
	meter := newLeadMeter()
	meter.measure(true)
	meter.flushNanos.Store(int64(time.Millisecond))
	for i := range wal.LSN(fewestSamples) {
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
