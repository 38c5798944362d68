// Package handover readies a standby for a promotion that loses no commit:
//
//  1. A preflight finds whatever would stop the handover, while nothing is fenced.
//  2. Enough proxies promise a new ballot, and stop acknowledging.
//  3. The standby gets all that they may have acknowledged.
//  4. The ballot goes on the standby, and each proxy is asked whether its promise still stands.
//
// Package plan makes the decisions. A handover keeps no state of its own: the
// fence is stored by each proxy, and a standby's changed settings carry their
// originals. So it may be killed at any point and run again.
package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/handover/plan"
)

// restoreTimeout is for putting the standby's settings back, even after the handover's own time is up.
const restoreTimeout = 10 * time.Second

// Options are the command line of `walproxy handover`.
type Options struct {
	Proxies []connstring.Conninfo
	Standby connstring.Conninfo
	// Need is how many different proxies must be fenced. Zero derives it from the standby's settings.
	Need          int
	Timeout       time.Duration
	AllowDataLoss bool
	// DryRun runs the preflight alone.
	DryRun   bool
	Progress io.Writer
}

type handover struct {
	Options
	standby *standby
	proxies []*proxy
	need    plan.Need
	// cannotPoint says why the standby cannot be pointed at a proxy, if it cannot.
	cannotPoint error
	// risks are the reasons for which --allow-data-loss was needed.
	risks map[string]bool
	// unsealed is the ballot that the standby may show, while the handover may yet fail.
	// earlier is the one that it had.
	unsealed, earlier ballot.Ballot
}

// Run returns nil once the standby may be promoted.
func Run(ctx context.Context, options Options) error {
	h, err := prepare(options)
	if err != nil {
		return err
	}
	defer h.close()
	limited, cancel := context.WithTimeout(ctx, h.Timeout)
	defer cancel()
	err = h.run(limited)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = fmt.Errorf("interrupted: %w", err)
	case limited.Err() != nil:
		err = fmt.Errorf("timed out after %s: %w", h.Timeout, err)
	}
	return errors.Join(err, h.restore(context.WithoutCancel(ctx)))
}

func prepare(options Options) (*handover, error) {
	switch {
	case options.Need < 0 || options.Need > len(options.Proxies):
		return nil, fmt.Errorf("--need is %d, and must be between 1 and the %d proxies named",
			options.Need, len(options.Proxies))
	case options.Timeout <= 0:
		return nil, errors.New("--timeout must be above zero")
	}
	h := &handover{Options: options, risks: map[string]bool{}}
	for _, conninfo := range options.Proxies {
		host, err := conninfo.OnlyHost()
		if err != nil {
			return nil, fmt.Errorf("--proxy: %w", err)
		}
		h.proxies = append(h.proxies, &proxy{conninfo: conninfo, host: host})
	}
	host, err := options.Standby.OnlyHost()
	if err != nil {
		return nil, fmt.Errorf("--standby: %w", err)
	}
	h.standby = &standby{
		conninfo: options.Standby, host: host, idleLimit: options.Timeout + restoreTimeout, onlyLooks: options.DryRun,
	}
	return h, nil
}

func (h *handover) close() {
	h.standby.close()
	for _, p := range h.proxies {
		p.close()
	}
}

func (h *handover) run(ctx context.Context) error {
	if err := h.standby.connect(ctx); err != nil {
		return err
	}
	view, err := h.standby.observe(ctx)
	if err != nil {
		return err
	}
	if view.promoted && h.DryRun {
		return fmt.Errorf("--standby: %s is not in recovery", h.standby.host)
	}
	if view.promoted {
		h.say("%s is not in recovery: there is nothing to hand over", h.standby.host)
		return nil
	}
	reached, err := h.preflight(ctx, view.Layout)
	if err != nil {
		return fmt.Errorf("%w; nothing was fenced", err)
	}
	if h.DryRun {
		h.say("a handover to %s can go ahead: %d proxies answer, and it needs %d",
			h.standby.host, len(reached), h.need.Count())
		return nil
	}
	if err := h.takeOver(ctx, reached); err != nil {
		return fmt.Errorf("%w\nfenced proxies stay fenced: "+
			"run the handover again, or lift the fences with `walproxy resume`", err)
	}
	return nil
}

func (h *handover) takeOver(ctx context.Context, reached []*proxy) error {
	before, err := h.standby.observe(ctx)
	if err != nil {
		return err
	}
	h.earlier = before.Ballot
	timeline, promise := plan.NextFence(before.Heir, planned(reached), time.Now(), rand.Uint32())
	fenced, err := h.gather(ctx, "fence", reached, h.fixedNeed, func(ctx context.Context, p *proxy) error {
		if !p.KnowsBallots {
			return p.ask(ctx, before.Layout, "FENCE", timeline)
		}
		return p.ask(ctx, before.Layout, "FENCE", timeline, promise)
	})
	for _, p := range fenced {
		h.say("fenced %s, which holds timeline %d up to %s", p.host, p.History.Timeline, p.Received)
	}
	if err != nil {
		return err
	}
	after, counted, err := h.deliver(ctx, fenced, promise)
	if err != nil {
		return err
	}
	if err := h.seal(ctx, after, counted, promise); err != nil {
		return err
	}
	h.warnOfPlainFences(fenced, promise, timeline, after)
	h.say("%s has flushed timeline %d up to %s, and may be promoted",
		h.standby.host, after.History.Timeline, after.Flushed)
	return nil
}

// seal leaves the ballot on the standby, and only then asks the proxies again.
func (h *handover) seal(ctx context.Context, view standbyView, counted []*proxy, promise ballot.Ballot) error {
	var lossless ballot.Ballot
	if promise != 0 {
		lossless = plan.Seal(promise, view.History, planned(counted))
	}
	if err := h.showBallot(ctx, lossless); err != nil {
		return err
	}
	risks := len(h.risks)
	_, err := h.gather(ctx, "count on", counted, h.fixedNeed, func(ctx context.Context, p *proxy) error {
		return p.recheck(ctx, promise)
	})
	if err != nil {
		return err
	}
	if len(h.risks) > risks {
		if err := h.showBallot(ctx, lossless); err != nil {
			return err
		}
	}
	h.unsealed = 0
	return nil
}

// showBallot also tells the proxies whether to count what the standby lacks as lost.
func (h *handover) showBallot(ctx context.Context, lossless ballot.Ballot) error {
	if lossless == 0 {
		return nil
	}
	h.unsealed = lossless
	if len(h.risks) > 0 || h.need.OnTrust {
		h.unsealed = lossless.Lossy()
	}
	return h.standby.setBallot(ctx, h.unsealed)
}

func (h *handover) warnOfPlainFences(fenced []*proxy, promise ballot.Ballot, timeline uint32, view standbyView) {
	for _, p := range fenced {
		if promise != 0 && p.KnowsBallots {
			continue
		}
		h.say("warning: the fence of %s has no ballot, so the standby of an earlier handover could lift it", p.host)
		if view.History.Timeline < timeline {
			h.say("warning: the fence is on timeline %d, which the standby has not reached; "+
				"if its promotion gets no higher number, run `walproxy resume` on %s", timeline, p.host)
		}
	}
}

// risk returns a reason why commits may be lost as an error, unless the user has allowed that.
func (h *handover) risk(reason error) error {
	if reason == nil {
		return nil
	}
	if !h.AllowDataLoss {
		return fmt.Errorf("%w (--allow-data-loss goes on regardless)", reason)
	}
	if !h.risks[reason.Error()] {
		h.risks[reason.Error()] = true
		h.say("warning: commits may be lost: %v", reason)
	}
	return nil
}

// restore uses a new connection, since a timeout or a signal breaks the old one.
func (h *handover) restore(ctx context.Context) error {
	if h.DryRun || (!h.standby.changed && h.unsealed == 0) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	h.standby.close()
	err := h.standby.connect(ctx)
	if err == nil && h.unsealed != 0 {
		err = h.withdrawBallot(ctx)
	}
	if err == nil && h.standby.changed {
		err = h.standby.restore(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot restore the standby's settings; running the handover again will: %w", err)
	}
	h.say("restored the standby's settings")
	return nil
}

// withdrawBallot leaves alone the ballot of a handover that has run since the connection broke.
func (h *handover) withdrawBallot(ctx context.Context) error {
	view, err := h.standby.observe(ctx)
	if err != nil || view.promoted || view.Ballot.Lossy() != h.unsealed.Lossy() {
		return err
	}
	return h.standby.setBallot(ctx, h.earlier)
}

func (h *handover) say(format string, args ...any) { fmt.Fprintf(h.Progress, format+"\n", args...) }
