package follow

import (
	"strings"
	"testing"
	"time"
)

func TestOnlyABusyStreamOfSmallMessagesIsPaused(t *testing.T) {
	var r rhythm
	now := time.Now()
	// turns shows a pause as P.
	turns := func(count int, gap time.Duration, size int) (pauses string) {
		for range count {
			now = now.Add(gap)
			if r.begin(now, longestPause) {
				pauses += "P"
				now = now.Add(longestPause)
			} else {
				pauses += "-"
			}
			r.end(now, size)
		}
		return pauses
	}
	for i, c := range []struct {
		gap  time.Duration
		size int
		want string
	}{
		{longestPause, 100, "--------"},
		{time.Millisecond, 100, "---PPPPP"},
		{time.Millisecond, largeTurn, "P-------"},
		{time.Millisecond, 100, strings.Repeat("-", 100) + "PP"},
		{time.Second, 100, "--"},
	} {
		if got := turns(len(c.want), c.gap, c.size); got != c.want {
			t.Errorf("phase %d went %s, want %s", i, got, c.want)
		}
	}
}
