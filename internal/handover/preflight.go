package handover

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/handover/plan"
	"github.com/walproxy/walproxy/internal/wal"
)

// catchUpPatience is how long a standby that cannot be pointed at a proxy has to catch up by itself.
const catchUpPatience = 3 * time.Second

// preflight finds what would stop the handover or the cluster after it, and
// changes nothing. It returns the proxies to fence.
func (h *handover) preflight(ctx context.Context, layout wal.Layout) ([]*proxy, error) {
	setup, err := h.standby.readSetup(ctx)
	if err != nil {
		return nil, err
	}
	if err := h.checkSettings(ctx, setup); err != nil {
		return nil, err
	}
	reached, err := h.reach(ctx, layout, setup)
	if err != nil {
		return nil, err
	}
	r := h.newRoster(reached)
	err = r.repeat(ctx, func() (string, error) { return "", r.checkHistories(ctx, setup) }, func() {})
	if err != nil {
		return nil, err
	}
	if err := r.checkReturn(ctx, setup); err != nil {
		return nil, err
	}
	return reached, nil
}

func (h *handover) checkSettings(ctx context.Context, setup setup) error {
	if setup.target != "" {
		err := fmt.Errorf("the standby has %s set, so its replay would stop there: remove it, and restart the standby",
			setup.target)
		if err := h.risk(err); err != nil {
			return err
		}
	}
	h.standby.fixed = setup.fixed
	if setup.fixed == nil && !h.DryRun {
		refusal, err := h.standby.tryAltering(ctx)
		if err != nil {
			return err
		}
		h.standby.fixed = refusal
	}
	if h.standby.fixed != nil {
		h.say("warning: the standby can be given no ballot, because %v", h.standby.fixed)
	}
	h.cannotPoint = cmp.Or(h.standby.fixed, setup.fixedConninfo)
	return nil
}

// reach asks the proxies who they are, and so finds how many are needed.
func (h *handover) reach(ctx context.Context, layout wal.Layout, setup setup) ([]*proxy, error) {
	var tooLow error
	derive := func(done []*proxy, twins int) plan.Need {
		demand := plan.Demand{Rule: setup.rule, HeirName: setup.name, Named: len(h.proxies) - twins, Asked: h.Need}
		h.need, tooLow = demand.Derive(planned(done))
		return h.need
	}
	reached, err := h.gather(ctx, "reach", h.proxies, derive, func(ctx context.Context, p *proxy) error {
		return p.ask(ctx, layout, "SHOW FENCE")
	})
	if err != nil {
		return nil, err
	}
	for _, p := range reached {
		if p.SystemID != layout.SystemID {
			return nil, fmt.Errorf("%s and the standby are different clusters: their system identifiers are %d and %d",
				p.host, p.SystemID, layout.SystemID)
		}
	}
	return reached, h.risk(tooLow)
}

// checkHistories fails if the standby cannot take the proxies' WAL, or be made to.
func (r *roster) checkHistories(ctx context.Context, setup setup) error {
	view, err := r.standby.observe(ctx)
	if err != nil {
		return err
	}
	risk, err := plan.Check(ctx, view.Heir, planned(r.active), r.need)
	if err != nil {
		return err
	}
	if err := r.risk(risk); err != nil {
		return err
	}
	trial, err := plan.Make(ctx, view.Heir, planned(r.active), r.need)
	if err != nil || trial.Source == nil {
		return err
	}
	if trial.Gap {
		gap := fmt.Errorf("the standby needs WAL from %s, and %s keeps it from %s; the rest must come from an archive",
			view.Resumes(), trial.Source.Host, trial.Source.Oldest)
		if r.DryRun && !setup.hasRestoreCommand {
			return fmt.Errorf("%w, and it has no restore_command", gap)
		}
		r.say("warning: %v", gap)
	}
	if timeline := trial.Source.History.Timeline; timeline != view.History.Timeline && !setup.mayEnter(timeline) {
		return r.risk(fmt.Errorf("the standby's recovery_target_timeline is %s, so it would not follow timeline %d",
			setup.targetTimeline, timeline))
	}
	if r.cannotPoint != nil || view.paused {
		return r.awaitOwnSource(ctx, trial.Source)
	}
	return nil
}

// awaitOwnSource fails unless a standby that cannot be pointed at a proxy gets the source's WAL as it is.
func (r *roster) awaitOwnSource(ctx context.Context, source *plan.Proxy) error {
	deadline := time.Now().Add(catchUpPatience)
	for {
		view, err := r.standby.observe(ctx)
		if err != nil || view.Reached(source) {
			return err
		}
		for _, p := range r.active {
			if !r.streamsFrom(ctx, view, p) {
				continue
			}
			if now, err := p.report(ctx, "SHOW FENCE"); err != nil || now.Received >= source.Received {
				return err
			}
		}
		if !view.receiver.streaming || time.Now().After(deadline) || !backoff.Sleep(ctx, pollInterval) {
			return fmt.Errorf("the standby lacks WAL that %s holds, and cannot be pointed at it: %w",
				source.Host, cmp.Or(r.cannotPoint, errPaused))
		}
	}
}
