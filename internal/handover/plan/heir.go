package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/wal"
)

// Heir is the standby that is to be promoted, at one moment.
type Heir struct {
	Layout            wal.Layout
	History           wal.History
	Flushed, Replayed wal.LSN
	Digest            lineage.Digest
	// Ballot is the one that it shows now. TakesBallot is false if its settings cannot be changed.
	Ballot      ballot.Ballot
	TakesBallot bool
}

// Resumes is where it starts to stream when it connects.
func (h Heir) Resumes() wal.LSN { return h.Layout.SegmentStart(h.Flushed) }

// Reached reports that it has flushed as far as a compatible proxy's WAL goes.
func (h Heir) Reached(p *Proxy) bool {
	if fork, isBehind := p.History.Shared(h.History.Timeline); isBehind {
		return p.Received <= fork && p.Received <= h.Flushed
	}
	return h.History.Timeline > p.History.Timeline || h.Flushed >= p.Received
}

// MissedFork reports that it has replayed past the start of a proxy's timeline.
func (h Heir) MissedFork(p *Proxy) bool {
	fork, isBehind := p.History.Shared(h.History.Timeline)
	return isBehind && h.Replayed > fork
}

// mustCatch returns the proxies whose WAL the heir has yet to get, and the first
// conflict with one that it can never catch.
func (h Heir) mustCatch(ctx context.Context, proxies []*Proxy) (ahead []*Proxy, conflict, err error) {
	for _, p := range proxies {
		lacks, reason, err := h.compare(ctx, p)
		switch {
		case err != nil:
			return nil, nil, err
		case reason != nil:
			conflict = cmp.Or(conflict, fmt.Errorf("the standby cannot take the WAL of %s: %w", p.Host, reason))
		case lacks:
			ahead = append(ahead, p)
		case p.isBlank() && !slices.ContainsFunc(proxies, p.isBorneOutBy):
			conflict = cmp.Or(conflict,
				fmt.Errorf("%s has no WAL by which to tell the standby's timeline from a rival's", p.Host))
		}
	}
	return ahead, conflict, nil
}

// compare says whether the heir lacks some of a proxy's WAL, or why it cannot take it.
func (h Heir) compare(ctx context.Context, p *Proxy) (lacks bool, conflict, err error) {
	parting, haveParted := h.History.Parting(p.History)
	end := min(h.Flushed, p.Confirmed)
	if p.IsAtFork() { // so a recovered tail that differs need not be stale: the heir may be on a twin
		end = min(h.Flushed, p.Vouched)
	}
	if haveParted {
		end = min(end, parting)
	}
	// Two histories can have one name, as after `resume --force` or two promotions at one position.
	verdict, err := p.WAL.Compare(ctx, h.Digest, end)
	if err != nil {
		return false, nil, err
	}
	if verdict == lineage.Differs {
		return false, fmt.Errorf("it has other WAL just before %s, and must be rebuilt", end), nil
	}
	if p.History.Continues(h.History) && !h.MissedFork(p) {
		return !h.Reached(p), nil, nil
	}

	// The heir has gone its own way. That loses nothing unless the proxy has a record beyond.
	more, err := p.vouchesBeyond(ctx, parting)
	canFollow := h.History.Continues(p.History) || (h.TakesBallot && p.KnowsBallots)
	if err != nil || (!more && canFollow) {
		return false, nil, err
	}
	return false, h.describeParting(p, parting), nil
}

func (h Heir) describeParting(p *Proxy, at wal.LSN) error {
	ours, theirs := h.History.Timeline, p.History.Timeline
	switch {
	case h.History.Continues(p.History):
		return fmt.Errorf("it left timeline %d at %s, and the proxy holds that timeline up to %s",
			theirs, at, p.Vouched)
	case p.History.Continues(h.History):
		return fmt.Errorf("it has replayed timeline %d up to %s, and timeline %d forked from that at %s",
			ours, h.Replayed, theirs, at)
	}
	return fmt.Errorf("its timeline %d and the proxy's timeline %d are different branches", ours, theirs)
}

// disproves reports that flushed WAL, on the heir or another proxy, differs from a
// proxy's tail. Nothing from there on was acknowledged, and whoever has that WAL has all before it.
func (h Heir) disproves(ctx context.Context, p *Proxy, all []*Proxy) (bool, error) {
	if h.History.Timeline == p.History.Timeline {
		stale, err := differs(ctx, p, h.Digest, wal.Range{From: p.Confirmed, To: min(p.Received, h.Flushed)})
		if stale || err != nil {
			return stale, err
		}
	}
	for _, other := range all {
		if other.History.Timeline != p.History.Timeline || !other.History.Continues(p.History) {
			continue
		}
		tail := wal.Range{From: p.Confirmed, To: min(p.Received, other.Confirmed)}
		if stale, err := differs(ctx, p, other.WAL.Digest, tail); stale || err != nil {
			return stale, err
		}
	}
	return false, nil
}

// Unreplayed reports whether the heir has flushed whole records of a proxy's that it has yet to replay.
func (h Heir) Unreplayed(ctx context.Context, p *Proxy) (bool, error) {
	if !p.History.Continues(h.History) || p.History.Timeline != h.History.Timeline {
		return false, nil
	}
	flushed := wal.Range{From: h.Replayed, To: min(p.Vouched, h.Flushed)}
	if more, err := p.hasRecordIn(ctx, flushed); !more || err != nil {
		return false, err
	}
	stale, err := differs(ctx, p, h.Digest, wal.Range{From: max(flushed.From, p.Confirmed), To: flushed.To})
	return !stale, err
}
