package plan

import (
	"slices"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/wal"
)

// Seal returns the ballot that the heir of a lossless handover is to show.
//
// The handover vouches for all that the counted proxies hold. For what they
// dropped at earlier forks, it can only pass on the word of those handovers. A
// proxy that slept through several then knows whether its own extra WAL is a loss.
func Seal(promise ballot.Ballot, heir wal.History, counted []*Proxy) ballot.Ballot {
	doubtful := 0
	for _, p := range counted {
		isSpokenFor := p.Followed == 0 && slices.ContainsFunc(counted, func(other *Proxy) bool {
			return other.Followed != 0 && other.History.Continues(p.History)
		})
		if !p.IsLearner() && !isSpokenFor {
			doubtful = max(doubtful, p.doubtfulForks())
		}
	}
	promotions := len(heir.Forks) + 1
	return promise.WithStreak(promotions - doubtful)
}

// doubtfulForks counts the proxy's forks up to the last one that may have lost commits.
func (p *Proxy) doubtfulForks() int {
	sure := max(p.Followed.Streak(), p.History.ForksSince(p.LosslessSince))
	return len(p.History.Forks) - sure
}
