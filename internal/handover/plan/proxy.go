package plan

import (
	"context"
	"fmt"
	"time"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/wal"
)

// Proxy is what a proxy said of itself, and the way to its WAL. Up to Confirmed
// that is the primary's flushed WAL. Up to Vouched it may have been acknowledged.
// Beyond Confirmed it may also be what a primary wrote, lost in a crash and replaced.
type Proxy struct {
	// Host names it in messages.
	Host string
	lineage.Report
	WAL lineage.WAL
	// HasRecord reports whether a whole record may lie in a range.
	HasRecord func(context.Context, wal.Range) (bool, error)
}

// NextFence returns the arguments of the fence for some proxies and an heir.
func NextFence(heir Heir, reached []*Proxy, now time.Time, random uint32) (timeline uint32, b ballot.Ballot) {
	// A proxy with no ballot that has not yet seen the deposed primary's timeline must stay fenced when it does.
	timeline = heir.History.Timeline
	seen := heir.Ballot
	for _, p := range reached {
		timeline = max(timeline, p.NewestTimeline)
		seen = max(seen, p.Promise)
	}
	if !heir.TakesBallot {
		return timeline, 0
	}
	return timeline, ballot.Above(seen, now, random)
}

// Recheck returns why a proxy that was fenced under a ballot no longer counts, by what it says now.
//
// It is asked once the ballot is on the heir. A disk that is replaced after that
// learns the ballot there, and one that was replaced before has not promised it.
func (p *Proxy) Recheck(now lineage.Report, b ballot.Ballot) error {
	switch {
	case !now.Fenced() || now.IsLearner() && !p.IsLearner():
		return fmt.Errorf("%s is no longer fenced", p.Host)
	case b != 0 && p.KnowsBallots && (now.Promise != b || !now.Awaits()):
		return fmt.Errorf("%s has been fenced by another handover since", p.Host)
	case now.History.Timeline != p.History.Timeline || now.Received > p.Received:
		return fmt.Errorf("%s has taken more WAL since it was fenced", p.Host)
	}
	return nil
}

// isOvertakenBy reports that other follows the heir of a handover which p has
// neither followed nor abandoned, and that p's timeline is older than that handover.
// A timeline that p reached with no ballot is known to be older only if it is an ancestor.
func (p *Proxy) isOvertakenBy(other *Proxy) bool {
	if other.Followed <= p.Spent {
		return false
	}
	// A new log starts with a whole segment, so it can be on the heir's timeline before it has the heir's WAL.
	if other.Confirmed < other.History.Begins() {
		return false
	}
	isAncestor := other.History.Timeline != p.History.Timeline && other.History.Continues(p.History)
	return p.Followed != 0 || isAncestor
}

// isBlank reports a new log that may have acknowledged an heir's WAL, and holds none of it.
func (p *Proxy) isBlank() bool {
	return p.Followed != 0 && !p.IsLearner() && !p.IsAtFork() && p.Confirmed == p.Oldest
}

// isBorneOutBy reports that other has confirmed WAL of p's timeline, or of a later one.
func (p *Proxy) isBorneOutBy(other *Proxy) bool {
	return other.History.Continues(p.History) && !other.IsAtFork() && other.Confirmed > other.Oldest
}

// vouchesBeyond reports whether a whole record after a position may have been acknowledged.
// A promotion leaves the first pages of a record behind, however many, and loses nothing by that.
func (p *Proxy) vouchesBeyond(ctx context.Context, at wal.LSN) (bool, error) {
	return p.hasRecordIn(ctx, wal.Range{From: at, To: p.Vouched})
}

// hasRecordIn looks at ever more of a range, since it usually has a record near its start.
func (p *Proxy) hasRecordIn(ctx context.Context, r wal.Range) (bool, error) {
	if r.To <= r.From || r.From < p.Oldest {
		return r.To > r.From, nil
	}
	for size := wal.LSN(1 << 20); ; size *= 4 {
		end := min(r.To, r.From+size)
		found, err := p.HasRecord(ctx, wal.Range{From: r.From, To: end})
		if found || err != nil || end == r.To {
			return found, err
		}
	}
}

// firstNotContained returns a proxy that may have acknowledged WAL which p lacks, or nil.
func (p *Proxy) firstNotContained(ctx context.Context, others []*Proxy) (*Proxy, error) {
	for _, other := range others {
		if isPart, err := p.contains(ctx, other); !isPart || err != nil {
			return other, err
		}
	}
	return nil, nil
}

// contains reports that p's WAL has all that other may have acknowledged, or had it before retention.
func (p *Proxy) contains(ctx context.Context, other *Proxy) (bool, error) {
	if other == p {
		return true, nil
	}
	if !p.History.Continues(other.History) {
		return false, nil
	}
	shared := p.Received
	fork, hasLeft := p.History.Shared(other.History.Timeline)
	if hasLeft {
		shared = min(shared, fork)
	}
	if !hasLeft && shared < other.Vouched {
		return false, nil
	}
	if more, err := other.vouchesBeyond(ctx, shared); more || err != nil {
		return false, err
	}
	verdict, err := p.WAL.Compare(ctx, other.WAL.Digest, min(shared, p.Confirmed, other.Confirmed))
	if verdict == lineage.Differs || err != nil {
		return false, err
	}
	// Where p is confirmed, a tail that differs is stale, and was never acknowledged.
	tails := wal.Range{From: p.Confirmed, To: min(shared, other.Vouched)}
	tailsDiffer, err := differs(ctx, p, other.WAL.Digest, tails)
	return !tailsDiffer, err
}
