package ack

import (
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

func TestOnlyAFlushThatGetsNowhereHangs(t *testing.T) {
	var s stall
	now := time.Hour
	clock := func() time.Duration { return now }
	for _, step := range []struct {
		what         string
		after        time.Duration
		due, flushed wal.LSN
		hangs        bool
	}{
		{"idle", 0, 100, 100, false},
		{"idle for long", time.Hour, 100, 100, false},
		{"new WAL", time.Hour, 200, 100, false},
		{"always behind, and moving", 2 * longestFlush, 300, 200, false},
		{"slow", longestFlush / 2, 400, 200, false},
		{"stuck, while more comes", longestFlush / 2, 500, 200, true},
		{"moving again", time.Hour, 500, 300, false},
	} {
		now += step.after
		s.observe(step.due, step.flushed, clock)
		if got := s.hangs(clock); got != step.hangs {
			t.Errorf("%s: hangs is %t", step.what, got)
		}
	}
}
