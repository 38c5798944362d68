package patroni

import (
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/quorum"
)

// Verdict compares a dynamic configuration with the recipe.
type Verdict struct {
	// Attached is set from attach to detach.
	Attached        bool
	SynchronousMode bool
	// Drift is empty only while the whole recipe is in place.
	Drift []Finding
}

// Finding is one sentence, with the step that mends it. It never quotes the hook, which may hold a password.
type Finding struct {
	// Unsafe is set if commits are unprotected, or a failover could lose some.
	Unsafe bool
	Text   string
}

const attachAgain = ": run `walproxy patroni attach` again"

// Inspect judges the dynamic configuration alone, which a member's own file can override.
// It adds the proxies that were attached to those that the caller knows of, which may be none.
func Inspect(dynamic Config, proxies []Proxy) Verdict {
	v := Verdict{Attached: dynamic.at(recordKey) != nil, SynchronousMode: dynamic.SynchronousMode()}
	d, err := newDraft(dynamic)
	switch {
	case err != nil:
		v.add(false, "%v", err)
	case v.SynchronousMode && v.Attached:
		v.add(true, "Patroni's synchronous_mode was turned on after attach, so commits no longer wait for the "+
			"proxies: turn it off and attach again, or run `walproxy patroni detach`")
	case v.SynchronousMode:
		v.add(false, "Patroni's synchronous_mode is on, so Patroni owns synchronous_standby_names: "+
			"the proxies fan out, and no commit waits for them")
	case !v.Attached:
		v.add(false, "the Patroni cluster is not attached, so nothing shows that its commits wait for the proxies "+
			"or that a promotion runs a handover: run `walproxy patroni attach`")
	default:
		v.inspectHook(d)
		v.inspectQuorum(d)
		v.inspectWAL(d)
		for _, p := range proxies {
			if !slices.Contains(d.Proxies, p) {
				v.add(false, "the proxy %q with the slot %q was not attached"+attachAgain, p.Name, p.Slot)
			}
		}
	}
	return v
}

func (v *Verdict) add(unsafe bool, format string, args ...any) {
	v.Drift = append(v.Drift, Finding{Unsafe: unsafe, Text: fmt.Sprintf(format, args...)})
}

func (v *Verdict) inspectHook(d *draft) {
	switch {
	case d.isAsAttached(hookKey):
	case d.config.text(hookKey) == "":
		v.add(true, "Patroni's pre_promote hook is gone, so a failover can lose commits"+attachAgain)
	case d.config.hasHandover():
		v.add(false, "Patroni's pre_promote hook was edited after attach: try it on each member with --dry-run")
	default:
		v.add(true, "Patroni's pre_promote hook was replaced by one that shows no handover, "+
			"so a failover can lose commits: remove it, and run `walproxy patroni attach` again")
	}
}

func (v *Verdict) inspectQuorum(d *draft) {
	names := d.config.text(namesKey)
	if forLeader := d.config.Get("postgresql", "parameters_primary", namesSetting); forLeader != nil {
		v.add(!namesExactly(fmt.Sprint(forLeader), d.Proxies),
			"Patroni's parameters_primary overrides synchronous_standby_names: remove it there")
	}
	rule, _ := quorum.Parse(names) // nil names nobody
	switch {
	case namesExactly(names, d.Proxies):
	case !namesAny(names, d.Proxies):
		v.add(true, "Patroni's synchronous_standby_names is %q, so commits do not wait for the proxies"+attachAgain,
			names)
	default:
		v.add(len(rule.Without(d.proxyNames())) > 0,
			"Patroni's synchronous_standby_names is %q, and attach set %q"+attachAgain, names, majorityOf(d.Proxies))
	}
	switch level := d.config.text(parametersKey + "synchronous_commit"); level {
	case "off", "false", "no", "0", "local":
		v.add(true, "Patroni's synchronous_commit is %q, so commits do not wait for the proxies: set it to on", level)
	}
	if !d.config.allowsAnyLag() {
		v.add(false, "Patroni's maximum_lag_on_failover would pass over a member that the proxies "+
			"could bring up to date"+attachAgain)
	}
}

func (v *Verdict) inspectWAL(d *draft) {
	if d.config.dropsSlots() {
		v.add(false, "Patroni's use_slots is off, so it drops the slot of a proxy that is down: turn it on")
	}
	for _, p := range d.Proxies {
		if !d.config.keepsSlot(p.Slot) {
			v.add(false, "Patroni's slots lack %q, so it drops that slot while its proxy is down"+attachAgain, p.Slot)
		}
	}
	if d.config.walKept() < leastWALKept {
		v.add(false, "Patroni's wal_keep_size is under %s, so a new leader may lack WAL that a proxy needs"+attachAgain,
			leastWALKept)
	}
}

func (r record) proxyNames() (names []string) {
	for _, p := range r.Proxies {
		names = append(names, p.Name)
	}
	return names
}
