package handover

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/handover/plan"
	"github.com/walproxy/walproxy/internal/pgclient"
)

// firstPatience is how long a proxy that the handover can do without has for one command.
const firstPatience = 2 * time.Second

// roster is the proxies that a handover is working with. One that fails is set
// aside while enough remain, and is called back if the rest turn out not to do.
type roster struct {
	*handover
	active, aside []*proxy
	patience      time.Duration
}

func (h *handover) newRoster(proxies []*proxy) *roster {
	r := &roster{handover: h, active: slices.Clone(proxies), patience: firstPatience}
	r.setPatience()
	return r
}

func (r *roster) without(p *proxy) []*proxy {
	return slices.DeleteFunc(slices.Clone(r.active), func(other *proxy) bool { return other == p })
}

func (r *roster) canSpare(p *proxy) bool { return r.need.MetBy(planned(r.without(p))) }

func (r *roster) setPatience() {
	for _, p := range r.active {
		switch {
		case r.canSpare(p), len(r.aside) > 0:
			p.patience = r.patience
		case r.AllowDataLoss:
			p.patience = max(r.patience, r.Timeout/4)
		default:
			p.patience = 0
		}
	}
}

// cope deals with the error of a step. It returns nil if the step should be
// taken again, and reports whether that is with other proxies.
func (r *roster) cope(ctx context.Context, err error) (changed bool, fatal error) {
	var failure *proxyError
	if !errors.As(err, &failure) || ctx.Err() != nil {
		return false, err
	}
	p := failure.proxy
	isFinal := errors.As(err, new(*defection)) || pgclient.HasCode(err, pgerrcode.ObjectNotInPrerequisiteState)
	if !r.canSpare(p) {
		if r.callBack() {
			return true, nil
		}
		if !isFinal && !r.AllowDataLoss { // it may be restarting
			return false, nil
		}
		if err := r.risk(err); err != nil {
			return false, err
		}
	}
	r.say("going on without a proxy: %v", err)
	r.active = r.without(p)
	if !isFinal && r.need.MetBy(planned(r.active)) {
		r.aside = append(r.aside, p)
	}
	r.setPatience()
	return true, nil
}

// callBack gives the proxies that were set aside another chance, and more time. It reports whether there were any.
func (r *roster) callBack() bool {
	if len(r.aside) == 0 {
		return false
	}
	r.active = append(r.active, r.aside...)
	r.aside = nil
	r.patience *= 2
	r.setPatience()
	return true
}

// find returns the proxy that a plan means, or nil for nil.
func (r *roster) find(planned *plan.Proxy) *proxy {
	for _, p := range r.proxies {
		if &p.Proxy == planned {
			return p
		}
	}
	return nil
}

// repeat takes a step until it is done, with whichever proxies remain. After a
// timeout, it returns the last reason for which the step got no further.
func (r *roster) repeat(ctx context.Context, step func() (obstacle string, err error), onChange func()) error {
	var reason error
	for {
		obstacle, err := step()
		switch {
		case err == nil && obstacle == "":
			return nil
		case err == nil:
			reason = errors.New(obstacle)
		case ctx.Err() != nil:
			return cmp.Or(reason, err)
		default:
			reason = err
			changed, fatal := r.cope(ctx, err)
			if fatal != nil {
				return fatal
			}
			if changed {
				onChange()
			}
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return reason
		}
	}
}
