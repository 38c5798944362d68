package handover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/handover/plan"
)

// stragglerGrace is how long the other proxies have once enough have answered.
const stragglerGrace = time.Second

// needFunc returns the need, given the proxies that have answered and how many names were second ones.
type needFunc func(done []*proxy, twins int) plan.Need

func (h *handover) fixedNeed([]*proxy, int) plan.Need { return h.need }

// gathering is the outcome of a step so far.
type gathering struct {
	done     []*proxy
	twins    int
	failures []string
}

// gather takes one step on all proxies at once, and returns the different ones
// on which it succeeded. It fails if they are too few.
func (h *handover) gather(
	ctx context.Context, verb string, proxies []*proxy, needOf needFunc, step func(context.Context, *proxy) error,
) ([]*proxy, error) {
	patience := h.Timeout
	if h.AllowDataLoss { // leave time to go on without the silent ones
		patience /= 4
	}
	steps, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	outcomes := make(chan proxyError)
	for _, p := range proxies {
		p.patience = 0
		go func() { outcomes <- proxyError{proxy: p, cause: step(steps, p)} }()
	}

	var g gathering
	need := needOf(nil, 0)
	grace := time.AfterFunc(patience, cancel)
	defer grace.Stop()
	for pending := len(proxies) - 1; pending >= 0; pending-- {
		g.add(<-outcomes, steps.Err() != nil)
		need = needOf(g.done, g.twins)
		// The need may fall as more answer, so it is not known to be out of reach until one has.
		isHopeless := len(g.done) > 0 && len(g.done)+pending < need.Count() && !h.AllowDataLoss
		if isHopeless || need.MetBy(planned(g.done)) {
			grace.Reset(stragglerGrace)
		} else {
			grace.Stop()
		}
	}
	slices.SortFunc(g.done, func(a, b *proxy) int { return slices.Index(proxies, a) - slices.Index(proxies, b) })

	if need.MetBy(planned(g.done)) {
		for _, failure := range g.failures {
			h.say("going on without a proxy: %s", failure)
		}
		return g.done, ctx.Err()
	}
	tooFew := g.tooFew(verb, need)
	if ctx.Err() != nil {
		return g.done, tooFew
	}
	return g.done, h.risk(tooFew)
}

func (g *gathering) add(outcome proxyError, isLate bool) {
	p := outcome.proxy
	twin := slices.IndexFunc(g.done, func(other *proxy) bool { return other.Instance == p.Instance })
	switch {
	case outcome.cause != nil && isLate:
		g.failures = append(g.failures, p.host.String()+" has not answered")
	case outcome.cause != nil:
		g.failures = append(g.failures, outcome.cause.Error())
	case twin >= 0:
		g.twins++
		g.failures = append(g.failures, fmt.Sprintf("%s and %s are the same proxy", g.done[twin].host, p.host))
	default:
		g.done = append(g.done, p)
		if p.IsLearner() {
			g.failures = append(g.failures, p.host.String()+" is a learner, whose data_dir is new")
		}
	}
}

func (g *gathering) tooFew(verb string, need plan.Need) error {
	text := fmt.Sprintf("can %s only %d of the %d proxies needed", verb, need.Counting(planned(g.done)), need.Count())
	if len(g.failures) == 0 {
		return errors.New(text + ": the standby's synchronous_standby_names also lists others, which may have commits")
	}
	return errors.New(text + ": " + strings.Join(g.failures, "; "))
}
