package handover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// stragglerGrace is how long the other proxies have once enough have answered.
const stragglerGrace = time.Second

// gather takes one step on all proxies at once, and returns the different ones
// on which it succeeded. It fails if they are too few.
func (h *handover) gather(
	ctx context.Context, verb string, proxies []*proxy, step func(context.Context, *proxy) error,
) ([]*proxy, error) {
	patience := h.Timeout
	if h.AllowDataLoss { // leave time to go on without the silent ones
		patience /= 4
	}
	steps, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	type outcome struct {
		proxy *proxy
		err   error
	}
	outcomes := make(chan outcome)
	for _, p := range proxies {
		go func() { outcomes <- outcome{p, step(steps, p)} }()
	}

	var done []*proxy
	var failures []string
	for pending := len(proxies) - 1; pending >= 0; pending-- {
		o := <-outcomes
		switch twin := slices.IndexFunc(done, func(p *proxy) bool { return p.instance == o.proxy.instance }); {
		case o.err != nil && steps.Err() != nil:
			failures = append(failures, o.proxy.host.String()+" has not answered")
		case o.err != nil:
			failures = append(failures, o.err.Error())
		case twin < 0:
			done = append(done, o.proxy)
		case h.Need == 0:
			h.need--
		default:
			failures = append(failures, fmt.Sprintf("%s and %s are the same proxy", done[twin].host, o.proxy.host))
		}
		if len(done) >= h.need || (len(done)+pending < h.need && !h.AllowDataLoss) {
			defer time.AfterFunc(stragglerGrace, cancel).Stop()
		}
	}
	slices.SortFunc(done, func(a, b *proxy) int { return slices.Index(proxies, a) - slices.Index(proxies, b) })

	if len(done) >= h.need {
		for _, failure := range failures {
			h.say("going on without a proxy: %s", failure)
		}
		return done, ctx.Err()
	}
	tooFew := fmt.Sprintf("can %s only %d of the %d proxies needed", verb, len(done), h.need)
	if len(failures) > 0 {
		tooFew += ": " + strings.Join(failures, "; ")
	}
	if ctx.Err() != nil {
		return done, errors.New(tooFew)
	}
	return done, h.risk(errors.New(tooFew))
}
