// Package handover readies a standby for a promotion that loses no commit. It
// fences the proxies, picks one that holds all they may have acknowledged, and
// has it release its held tail to the standby.
//
// It keeps no state of its own. The fence is stored by each proxy, and a
// standby's changed settings carry their originals, so it may be killed at any
// point and run again.
package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
)

// restoreTimeout is for putting the standby's settings back, even after the handover's own time is up.
const restoreTimeout = 10 * time.Second

// Options are the command line of `walproxy handover`.
type Options struct {
	Proxies []connstring.Conninfo
	Standby connstring.Conninfo
	// Need is how many different proxies must be fenced; zero is all.
	Need          int
	Timeout       time.Duration
	AllowDataLoss bool
	Progress      io.Writer
}

type handover struct {
	Options
	standby *standby
	proxies []*proxy
	need    int
	warned  map[string]bool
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
	err = h.standby.connect(limited)
	if err == nil {
		err = h.run(limited)
	}
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = fmt.Errorf("interrupted: %w", err)
	case limited.Err() != nil:
		err = fmt.Errorf("timed out after %s: %w", h.Timeout, err)
	}
	return errors.Join(err, h.restore(context.WithoutCancel(ctx)))
}

func prepare(options Options) (h *handover, err error) {
	switch {
	case options.Need < 0 || options.Need > len(options.Proxies):
		return nil, fmt.Errorf("--need is %d, and must be between 1 and the %d proxies named",
			options.Need, len(options.Proxies))
	case options.Timeout <= 0:
		return nil, errors.New("--timeout must be above zero")
	}
	h = &handover{Options: options, need: options.Need, warned: map[string]bool{}}
	if h.need == 0 {
		h.need = len(options.Proxies)
	}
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
	h.standby = &standby{conninfo: options.Standby, host: host, idleLimit: options.Timeout + restoreTimeout}
	return h, nil
}

func (h *handover) close() {
	h.standby.close()
	for _, p := range h.proxies {
		p.close()
	}
}

func (h *handover) run(ctx context.Context) error {
	view, err := h.standby.observe(ctx)
	if err != nil {
		return err
	}
	if view.promoted {
		h.say("%s is not in recovery: there is nothing to hand over", h.standby.host)
		return nil
	}
	reached, err := h.gather(ctx, "reach", h.proxies, func(ctx context.Context, p *proxy) error {
		return p.ask(ctx, "SHOW FENCE")
	})
	if err == nil {
		view, err = h.standby.observe(ctx)
	}
	if err == nil {
		err = h.checkBeforeFencing(ctx, view, reached)
	}
	if err != nil {
		return fmt.Errorf("%w; nothing was fenced", err)
	}

	// A proxy that has not yet seen the deposed primary's timeline must stay fenced when it does.
	timeline := view.history.Timeline
	for _, p := range reached {
		timeline = max(timeline, p.newestTimeline)
	}
	fenced, err := h.gather(ctx, "fence", reached, func(ctx context.Context, p *proxy) error {
		return p.ask(ctx, "FENCE", timeline)
	})
	for _, p := range fenced {
		h.say("fenced %s, which holds timeline %d up to %s", p.host, p.history.Timeline, p.received)
	}
	if err == nil {
		view, err = h.deliver(ctx, fenced)
	}
	if err != nil {
		return fmt.Errorf("%w\nfenced proxies stay fenced: "+
			"run the handover again, or lift the fences with `walproxy resume`", err)
	}
	if view.history.Timeline < timeline {
		h.say("warning: the fence is on timeline %d, which the standby has not reached; "+
			"if its promotion gets no higher number, run `walproxy resume` on each proxy", timeline)
	}
	h.say("%s has flushed timeline %d up to %s, and may be promoted",
		h.standby.host, view.history.Timeline, view.flushed)
	return nil
}

func (h *handover) checkBeforeFencing(ctx context.Context, view standbyView, proxies []*proxy) error {
	for _, p := range proxies {
		if p.systemID != view.layout.SystemID {
			return fmt.Errorf("%s and the standby are different clusters: their system identifiers are %d and %d",
				p.host, p.systemID, view.layout.SystemID)
		}
	}
	_, err := h.planner(view).compatible(ctx, holdings(proxies))
	return err
}

func (h *handover) planner(view standbyView) planner {
	return planner{standby: view, standbyDigest: h.standby.digest, risk: h.risk}
}

// risk returns a reason why commits may be lost as an error, unless the user has allowed that.
func (h *handover) risk(reason error) error {
	if !h.AllowDataLoss {
		return fmt.Errorf("%w (--allow-data-loss goes on regardless)", reason)
	}
	if !h.warned[reason.Error()] {
		h.warned[reason.Error()] = true
		h.say("warning: commits may be lost: %v", reason)
	}
	return nil
}

func (h *handover) restore(ctx context.Context) error {
	if !h.standby.changed {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	if err := h.standby.restore(ctx); err != nil {
		return fmt.Errorf("cannot restore the standby's settings; running the handover again will: %w", err)
	}
	h.say("restored the standby's settings")
	return nil
}

func (h *handover) say(format string, args ...any) { fmt.Fprintf(h.Progress, format+"\n", args...) }
