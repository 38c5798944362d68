// Package plan is a handover's decisions: which proxies must be fenced, under
// which ballot, and whose WAL the heir is to get. It reads WAL only through the
// functions that it is given, so a simulation can run it.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/wal"
)

// Plan is how to give the heir every commit that a quorum may have acknowledged.
type Plan struct {
	// Counted are the proxies that the plan answers for.
	Counted []*Proxy
	// Source has all that they may have acknowledged. It is nil if the heir lacks nothing.
	Source *Proxy
	// Feeder has the heir's next byte. It is the Source, unless that has less old WAL.
	Feeder *Proxy
	// Gap is set if no proxy keeps part of the WAL between the heir's and the Source's. An archive may.
	Gap bool
	// Risk says why commits may be lost, if they may. The rest is then the best that can be done.
	Risk error
}

// Make plans over fenced proxies. Among equal sources it takes the first.
//
// Any set of them that meets the need has every commit that returned. So where
// their WAL conflicts, it leaves out as few as it must, as if those were down.
func Make(ctx context.Context, heir Heir, fenced []*Proxy, need Need) (Plan, error) {
	var best Plan
	for counted := range need.sets(fenced) {
		plan, err := makeFor(ctx, heir, counted, fenced)
		if err != nil || (plan.Risk == nil && !plan.Gap) {
			return plan, err
		}
		if best.Counted == nil || (best.Risk != nil && plan.Risk == nil) {
			best = plan
		}
	}
	return best, nil
}

// Check returns why no plan can be safe. The proxies' tails play no part, so
// it holds for proxies that are not yet fenced.
func Check(ctx context.Context, heir Heir, reached []*Proxy, need Need) (risk, err error) {
	for counted := range need.sets(reached) {
		_, conflict, err := heir.mustCatch(ctx, current(counted))
		if err != nil || conflict == nil {
			return nil, err
		}
		risk = cmp.Or(risk, conflict)
	}
	return risk, nil
}

func makeFor(ctx context.Context, heir Heir, counted, fenced []*Proxy) (plan Plan, err error) {
	plan.Counted = counted
	live := current(counted)
	ahead, conflict, err := heir.mustCatch(ctx, live)
	if err != nil {
		return Plan{}, err
	}
	plan.Risk = conflict
	var wanted []*Proxy
	for _, p := range ahead {
		stale, err := heir.disproves(ctx, p, live)
		if err != nil {
			return Plan{}, err
		}
		if !stale {
			wanted = append(wanted, p)
		}
	}
	if len(wanted) == 0 {
		return plan, nil
	}
	source, conflict, err := furthest(ctx, wanted)
	if err != nil {
		return Plan{}, err
	}
	plan.Source = source
	plan.Risk = cmp.Or(plan.Risk, conflict)
	plan.Feeder, plan.Gap, err = feederOf(ctx, heir, source, fenced)
	return plan, err
}

// current leaves out the proxies that a later handover has overtaken. Its heir
// got all of their WAL that had a quorum, so a proxy that follows that heir has it too.
func current(counted []*Proxy) []*Proxy {
	return slices.DeleteFunc(slices.Clone(counted), func(p *Proxy) bool {
		return slices.ContainsFunc(counted, p.isOvertakenBy)
	})
}

// furthest returns the proxy that has all that any of them may have acknowledged.
func furthest(ctx context.Context, wanted []*Proxy) (source *Proxy, conflict, err error) {
	slices.SortStableFunc(wanted, func(a, b *Proxy) int {
		return cmp.Or(cmp.Compare(b.History.Timeline, a.History.Timeline), cmp.Compare(b.Received, a.Received))
	})
	var reasons []error
	for _, candidate := range wanted {
		missed, err := candidate.firstNotContained(ctx, wanted)
		if err != nil || missed == nil {
			return candidate, nil, err
		}
		reasons = append(reasons,
			fmt.Errorf("%s lacks WAL that %s holds up to %s", candidate.Host, missed.Host, missed.Vouched))
	}
	conflict = fmt.Errorf("no proxy holds all that may have been acknowledged: %w", errors.Join(reasons...))
	return wanted[0], conflict, nil
}

// feederOf returns the proxy to stream from now. A standby streams to a proxy's
// end, so only one whose WAL is all part of the source's will do.
func feederOf(ctx context.Context, heir Heir, source *Proxy, fenced []*Proxy) (feeder *Proxy, gap bool, err error) {
	next := heir.Resumes()
	for next < source.Oldest {
		var step *Proxy
		for _, p := range fenced {
			end := heir.Layout.SegmentStart(p.Confirmed)
			if p.Oldest > next || end <= next || (step != nil && p.Confirmed <= step.Confirmed) {
				continue
			}
			isPart, err := source.contains(ctx, p)
			if err != nil {
				return nil, false, err
			}
			if isPart {
				step = p
			}
		}
		if step == nil {
			return cmp.Or(feeder, source), true, nil
		}
		feeder = cmp.Or(feeder, step)
		next = heir.Layout.SegmentStart(step.Confirmed)
	}
	return cmp.Or(feeder, source), false, nil
}

// differs compares as much of a range as both copies still have.
func differs(ctx context.Context, p *Proxy, theirs lineage.Digest, r wal.Range) (bool, error) {
	r.From = max(r.From, p.Oldest)
	verdict, err := p.WAL.CompareRange(ctx, theirs, r)
	return verdict == lineage.Differs, err
}
