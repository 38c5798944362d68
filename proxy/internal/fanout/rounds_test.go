package fanout

import (
	"testing"
	"time"
)

func TestPacingDelaysOnlyABusyLog(t *testing.T) {
	const interval = 5 * time.Millisecond
	var p pacing
	now := time.Now()
	for range 3 {
		for round := range 3 * paceBurst {
			wait := max(0, p.next(now, interval))
			if want := time.Duration(min(1, round/paceBurst)) * interval; wait != want {
				t.Fatalf("round %d of a burst waits %s, want %s", round, wait, want)
			}
			now = now.Add(wait)
		}
		now = now.Add(time.Second)
	}
	if wait := p.next(now, 0); wait > 0 {
		t.Errorf("with no batch delay, a round waits %s", wait)
	}
}
