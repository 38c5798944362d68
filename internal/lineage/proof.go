package lineage

import (
	"context"
	"fmt"

	"github.com/walproxy/walproxy/internal/wal"
)

// maxPiece bounds what a server reads into memory for one digest.
const maxPiece = 16 << 20

// Digest sums up a range of one copy's WAL, which lies within a segment. It
// returns "" if that copy no longer has it.
type Digest func(context.Context, wal.Range) (string, error)

// WAL is a proxy's log, as a proof reads it.
type WAL struct {
	Layout wal.Layout
	Digest Digest
	// Witness is wal.Layout.Witness over the log.
	Witness func(ctx context.Context, before wal.LSN) (wal.Range, error)
}

// Verdict is the outcome of a comparison.
type Verdict int

// The verdicts. Unknown means that part of the range is gone, and the rest agrees.
const (
	Same Verdict = iota
	Unknown
	Differs
)

// Compare says whether another copy has this log's history up to a position.
// It goes by the last whole record before there. A log that has none has no history to keep.
func (w WAL) Compare(ctx context.Context, theirs Digest, before wal.LSN) (Verdict, error) {
	witness, err := w.Witness(ctx, before)
	if err != nil {
		return Unknown, err
	}
	return w.CompareRange(ctx, theirs, witness)
}

// CompareRange compares as much of a range as both copies still have.
func (w WAL) CompareRange(ctx context.Context, theirs Digest, r wal.Range) (Verdict, error) {
	verdict := Same
	for at := r.From; at < r.To; {
		piece := wal.Range{From: at, To: min(r.To, w.Layout.NextSegment(at), at+maxPiece)}
		at = piece.To
		theirSum, err := theirs(ctx, piece)
		if err != nil {
			return Unknown, err
		}
		ourSum, err := w.Digest(ctx, piece)
		switch {
		case err != nil:
			return Unknown, err
		case ourSum == "" || theirSum == "":
			verdict = Unknown
		case ourSum != theirSum:
			return Differs, nil
		}
	}
	return verdict, nil
}

// Prove returns the newest of the log's timelines that a candidate shares. That
// is the current one, unless the candidate is an heir of another branch.
//
// Equal numbers and switch points are not enough: two standbys that are promoted
// at one position write the same history file. So where the WAL differs, the
// histories must part at an earlier fork.
func (l Lineage) Prove(ctx context.Context, ours WAL, c Candidate, theirs Digest) (shared uint32, err error) {
	mayLeave := l.IsHeir(c) && l.mayLeaveTimeline()
	// Another ballot on the log's timeline is a twin's, though at the fork the WAL cannot show that.
	if mayLeave && l.Followed != 0 && l.IsAtFork() && c.History.Timeline == l.History.Timeline {
		l = l.parent()
	}
	for {
		refusal, err := l.proveTimeline(ctx, ours, c, theirs)
		if err != nil {
			return 0, err
		}
		if refusal == nil {
			return l.History.Timeline, nil
		}
		if !mayLeave || len(l.History.Forks) == 0 {
			return 0, refusal
		}
		l = l.parent()
		l.LastHost = "" // an heir is trusted where it cannot be compared
	}
}

// parent is the lineage as it was before its last fork.
func (l Lineage) parent() Lineage {
	last := len(l.History.Forks) - 1
	fork := l.History.Forks[last]
	l.History = wal.History{Timeline: fork.Timeline, Forks: l.History.Forks[:last]}
	l.Confirmed = min(l.Confirmed, fork.At)
	return l
}

// proveTimeline returns why a candidate lacks the log's current timeline, or nil.
func (l Lineage) proveTimeline(ctx context.Context, ours WAL, c Candidate, theirs Digest) (refusal, err error) {
	if !c.History.Continues(l.History) {
		return l.errOtherBranch(c), nil
	}
	theirEnd, hasLeft := c.History.Shared(l.History.Timeline)
	if !hasLeft {
		theirEnd = c.Flushed
	}
	end := min(l.Confirmed, theirEnd)
	witness, err := ours.Witness(ctx, end)
	if err != nil {
		return nil, err
	}
	verdict, err := ours.CompareRange(ctx, theirs, witness)
	switch {
	case err != nil:
		return nil, err
	case witness.From == witness.To && l.outranks(c): // it may descend from a twin
		return nil, fmt.Errorf("%s %w: it shows an earlier ballot, and the proxy has no WAL before %s to compare",
			c.Host, ErrUnproven, end)
	case verdict == Differs:
		return fmt.Errorf("%s %w: its WAL differs from this proxy's before %s: "+
			"it has another history under the same timeline", c.Host, ErrUnproven, end), nil
	case verdict == Unknown && !l.trusts(c):
		return nil, fmt.Errorf("%s %w: %w before %s, and the proxy last followed %s; "+
			"if it is the true primary, run `walproxy join`", c.Host, ErrUnproven, ErrGone, end, l.LastHost)
	case !hasLeft && c.Flushed < l.Confirmed:
		return nil, l.errBehind(c)
	}
	return nil, nil
}

// trusts says whose word will do when the WAL to compare is gone. An heir's was compared by its handover.
func (l Lineage) trusts(c Candidate) bool {
	return l.IsHeir(c) || l.LastHost == "" || l.LastHost == c.Host.String()
}
