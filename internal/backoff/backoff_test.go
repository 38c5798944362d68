package backoff

import (
	"context"
	"slices"
	"testing"
	"time"
)

func TestADelayDoublesUpToItsLimit(t *testing.T) {
	delay := Delay{First: 3, Longest: 20}
	for range 2 {
		var pauses []time.Duration
		for range 5 {
			pauses = append(pauses, delay.Next())
		}
		if want := []time.Duration{3, 6, 12, 20, 20}; !slices.Equal(pauses, want) {
			t.Errorf("paused for %d, want %d", pauses, want)
		}
		delay.Reset()
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	if !Sleep(ctx, time.Nanosecond) {
		t.Error("a sleep was cut short")
	}
	cancel()
	if Sleep(ctx, time.Hour) {
		t.Error("a sleep outlived its context")
	}
}
