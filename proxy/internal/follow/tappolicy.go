package follow

import (
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
)

const (
	// worthwhileGain is about what the tap's extra wake-ups cost a commit on a busy host.
	worthwhileGain = 100 * time.Microsecond
	// poorRoundsToRest lets a short poor spell pass without a rest.
	poorRoundsToRest = 4
	shortestRest     = 5 * time.Second
	longestRest      = time.Minute
)

// tapRest ends a tap connection that does not pay.
type tapRest struct {
	duration time.Duration
	reason   string
}

func (r tapRest) Error() string { return r.reason }

// tapPolicy decides, for tap_mode auto, when to rest the tap and for how long.
type tapPolicy struct {
	poorRounds int
	rests      backoff.Delay
}

func newTapPolicy() *tapPolicy {
	return &tapPolicy{rests: backoff.Delay{First: shortestRest, Longest: longestRest}}
}

// judge takes one round's mean gain, and returns how long to rest, or zero to go on.
func (p *tapPolicy) judge(gain time.Duration) time.Duration {
	if gain >= worthwhileGain {
		p.poorRounds = 0
		p.rests.Reset()
		return 0
	}
	p.poorRounds++
	if p.poorRounds < poorRoundsToRest {
		return 0
	}
	p.poorRounds = 0
	return p.rests.Next()
}
