package check

import (
	"strings"
	"testing"
	"time"
)

func TestWhatAheadSaves(t *testing.T) {
	const ms = time.Millisecond
	for path, want := range map[commitPath]string{
		{primaryFlush: 2 * ms, roundTrip: ms, proxyFlush: ms / 5}: "about 1.00 ms: 2.00 ms and not 3.00 ms",
		{primaryFlush: ms, roundTrip: 5 * ms, proxyFlush: ms / 5}: "about 0.80 ms: 5.20 ms and not 6.00 ms",
		{primaryFlush: ms, roundTrip: ms, proxyFlush: 3 * ms}:     "about 0.00 ms: 4.00 ms and not 4.00 ms",
		{roundTrip: ms, proxyFlush: ms / 2}:                       "all of it if the primary's flush takes 1.50 ms",
	} {
		if got := path.estimate(); !strings.Contains(got, want) {
			t.Errorf("%+v: %s", path, got)
		}
	}
}
