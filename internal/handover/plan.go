package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/wal"
)

// maxCompare bounds what a standby reads into memory for one digest.
const maxCompare = 16 << 20

// holding is a proxy's WAL. Up to confirmed it is the primary's flushed WAL. Up
// to vouched it may have been acknowledged. Beyond confirmed it may also be
// what a primary wrote, lost in a crash and replaced.
type holding struct {
	name                                 string
	history                              wal.History
	oldest, confirmed, vouched, received wal.LSN
	digest                               func(ctx context.Context, from, to wal.LSN) (summary, error)
}

// summary describes a range of WAL.
type summary struct {
	sha256    string
	noRecords bool
}

// planner decides which proxy's WAL a standby is to get.
type planner struct {
	standby standbyView
	// standbyDigest is empty for a file that the standby no longer has.
	standbyDigest func(ctx context.Context, file string, offset, size int64) (string, error)
	// risk returns nil to go on although commits may be lost.
	risk func(reason error) error
}

// source returns a proxy that holds all that any may have acknowledged and the
// standby lacks, or nil if it lacks nothing. Among equals it takes the first.
func (p planner) source(ctx context.Context, all []*holding) (*holding, error) {
	all, err := p.compatible(ctx, all)
	if err != nil {
		return nil, err
	}
	var wanted []*holding
	for _, h := range all {
		if p.standby.reached(h) {
			continue
		}
		stale, err := p.isStale(ctx, h, all)
		if err != nil {
			return nil, err
		}
		if !stale {
			wanted = append(wanted, h)
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	slices.SortStableFunc(wanted, func(a, b *holding) int {
		return cmp.Or(cmp.Compare(b.history.Timeline, a.history.Timeline), cmp.Compare(b.received, a.received))
	})
	var reasons []error
	for _, candidate := range wanted {
		missed, err := candidate.firstNotContained(ctx, wanted)
		if err != nil || missed == nil {
			return candidate, err
		}
		reasons = append(reasons,
			fmt.Errorf("%s lacks WAL that %s holds up to %s", candidate.name, missed.name, missed.vouched))
	}
	return wanted[0], p.risk(fmt.Errorf("no proxy holds all that may have been acknowledged: %w",
		errors.Join(reasons...)))
}

// compatible returns the proxies whose WAL the standby can take or has passed.
// Their tails play no part, so it holds for proxies that are not yet fenced.
func (p planner) compatible(ctx context.Context, all []*holding) (fit []*holding, err error) {
	for _, h := range all {
		conflict, err := p.conflict(ctx, h)
		if err == nil && conflict != nil {
			err = p.risk(fmt.Errorf("the standby cannot take the WAL of %s: %w", h.name, conflict))
		}
		if err != nil {
			return nil, err
		}
		if conflict == nil {
			fit = append(fit, h)
		}
	}
	return fit, nil
}

func (p planner) conflict(ctx context.Context, h *holding) (conflict, err error) {
	ours, theirs := p.standby.history, h.history
	switch {
	case ours.Continues(theirs) && theirs.Continues(ours):
		// Two histories under one timeline, as after `resume --force`, differ in the last page that both have.
		to := min(p.standby.flushed, h.confirmed)
		differs, err := p.standbyDiffers(ctx, h, p.standby.layout.PageStart(to), to)
		if differs {
			return fmt.Errorf("it has other WAL just before %s, and must be rebuilt", to), nil
		}
		return nil, err
	case theirs.Continues(ours):
		return p.standby.missedFork(h), nil
	case ours.Continues(theirs):
		fork, _ := ours.Shared(theirs.Timeline)
		if more, err := h.vouchesBeyond(ctx, fork); !more {
			return nil, err
		}
		return fmt.Errorf("it left timeline %d at %s, and the proxy holds that timeline up to %s",
			theirs.Timeline, fork, h.vouched), nil
	}
	return fmt.Errorf("its timeline %d and the proxy's timeline %d are different branches",
		ours.Timeline, theirs.Timeline), nil
}

// isStale reports that flushed WAL, on the standby or another proxy, differs from
// a proxy's tail. Nothing from there on was acknowledged, and whoever has that WAL has all before it.
func (p planner) isStale(ctx context.Context, h *holding, all []*holding) (stale bool, err error) {
	if p.standby.history.Timeline == h.history.Timeline {
		stale, err = p.standbyDiffers(ctx, h, h.confirmed, min(h.received, p.standby.flushed))
	}
	for _, other := range all {
		if !stale && err == nil && other.history.Continues(h.history) && other.history.Timeline == h.history.Timeline {
			stale, err = h.differs(ctx, other, h.confirmed, min(h.received, other.confirmed))
		}
	}
	return stale, err
}

// unreplayed reports whether the standby has flushed whole records of a proxy's that it has yet to replay.
func (p planner) unreplayed(ctx context.Context, h *holding) (bool, error) {
	shared := *h
	from := p.standby.replayed
	shared.vouched = min(h.vouched, p.standby.flushed)
	if h.history.Timeline != p.standby.history.Timeline {
		return false, nil
	}
	if more, err := shared.vouchesBeyond(ctx, from); !more {
		return false, err
	}
	stale, err := p.standbyDiffers(ctx, h, max(from, h.confirmed), shared.vouched)
	return !stale, err
}

// standbyDiffers compares as much of a range as both still have.
func (p planner) standbyDiffers(ctx context.Context, h *holding, from, to wal.LSN) (bool, error) {
	layout := p.standby.layout
	for at, end := max(from, h.oldest), wal.LSN(0); at < to; at = end {
		end = min(to, layout.NextSegment(at), at+maxCompare)
		ours, err := p.standbyDigest(ctx, p.standby.history.SegmentFile(layout, at), layout.Offset(at), int64(end-at))
		if err != nil {
			return false, err
		}
		if ours == "" {
			continue
		}
		if theirs, err := h.digest(ctx, at, end); err != nil || theirs.sha256 != ours {
			return err == nil, err
		}
	}
	return false, nil
}

// differs compares as much of a range as both still have.
func (h *holding) differs(ctx context.Context, other *holding, from, to wal.LSN) (bool, error) {
	from = max(from, h.oldest, other.oldest)
	if from >= to {
		return false, nil
	}
	ours, err := h.digest(ctx, from, to)
	if err != nil {
		return false, err
	}
	theirs, err := other.digest(ctx, from, to)
	return err == nil && ours.sha256 != theirs.sha256, err
}

// vouchesBeyond reports whether a whole record after a position may have been
// acknowledged. A promotion leaves a record's first pages behind, and loses nothing by that.
func (h *holding) vouchesBeyond(ctx context.Context, at wal.LSN) (bool, error) {
	if h.vouched <= at || at < h.oldest || h.vouched-at > maxCompare {
		return h.vouched > at, nil
	}
	beyond, err := h.digest(ctx, at, h.vouched)
	return err == nil && !beyond.noRecords, err
}

// firstNotContained returns a proxy that may have acknowledged WAL which h lacks, or nil.
func (h *holding) firstNotContained(ctx context.Context, others []*holding) (*holding, error) {
	for _, other := range others {
		var lacks bool
		var err error
		switch fork, isAncestor := h.history.Shared(other.history.Timeline); {
		case other == h:
		case !h.history.Continues(other.history):
			lacks = true
		case isAncestor:
			lacks, err = other.vouchesBeyond(ctx, fork)
		case h.received < other.vouched:
			lacks = true
		default:
			lacks, err = h.differs(ctx, other, h.confirmed, other.vouched)
		}
		if lacks || err != nil {
			return other, err
		}
	}
	return nil, nil
}
