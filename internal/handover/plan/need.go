package plan

import (
	"fmt"
	"iter"
	"math/bits"

	"github.com/walproxy/walproxy/internal/quorum"
)

// mostForSets bounds the search through sets of proxies, which doubles with each.
const mostForSets = 10

// Need is how many proxies must be fenced, so that every quorum of the old
// primary's includes one. Learners never count.
type Need struct {
	rule *quorum.Rule
	// listed of them must be in the rule, and there must be total in all.
	listed, total int
	// OnTrust is set where --need is enough only if no silent proxy shares a name with another.
	OnTrust bool
}

// Demand is all that decides the Need.
type Demand struct {
	// Rule is the heir's synchronous_standby_names, and HeirName its own application_name.
	Rule     *quorum.Rule
	HeirName string
	// Named is how many different proxies the handover was given. Asked is --need, or zero.
	Named, Asked int
}

// Derive returns the Need, given the proxies that have answered. The error is
// for an Asked that is too low, and the Need is then as asked.
func (d Demand) Derive(reached []*Proxy) (Need, error) {
	silent := d.Named - len(reached)
	listed := 0
	for _, p := range reached {
		if d.Rule.Names(p.Name) {
			listed++
		}
	}
	if listed == 0 {
		if d.Asked == 0 || (d.Rule != nil && silent > 0) { // the rule may name the silent ones
			return Need{total: d.Named}, nil
		}
		return Need{total: d.Asked}, nil
	}

	// A commit may be on any k of the rule's standbys, so all but k-1 must be accounted for.
	unseen := d.unseenNames(reached)
	needed := func(others int) int { return max(1, listed+others-(d.Rule.Need()-1)) }
	switch {
	case d.Asked == 0 && d.Rule.NamesAll():
		return Need{total: d.Named}, nil
	case d.Asked == 0: // a silent proxy may share a name with one that has answered
		return Need{rule: d.Rule, listed: needed(max(unseen, silent))}, nil
	case d.Rule.NamesAll():
		unseen = max(unseen, silent)
	}
	least := needed(unseen)
	if d.Asked < least {
		err := fmt.Errorf("--need is %d, and the standby's synchronous_standby_names, %s, needs %d",
			d.Asked, d.Rule, least)
		return Need{total: d.Asked}, err
	}
	return Need{rule: d.Rule, listed: least, total: d.Asked, OnTrust: d.Asked < needed(silent)}, nil
}

// unseenNames counts the rule's names that are neither the heir's nor those of a proxy that has answered.
func (d Demand) unseenNames(reached []*Proxy) int {
	seen := []string{d.HeirName}
	for _, p := range reached {
		seen = append(seen, p.Name)
	}
	return len(d.Rule.Without(seen))
}

// Count is the least number of proxies that can meet the Need.
func (n Need) Count() int { return max(n.listed, n.total) }

// Counting returns how many of some proxies count towards the Need.
func (n Need) Counting(proxies []*Proxy) int {
	listed, total := n.tally(proxies)
	if listed < n.listed {
		return listed
	}
	return total
}

// MetBy reports whether some proxies are enough.
func (n Need) MetBy(proxies []*Proxy) bool {
	listed, total := n.tally(proxies)
	return listed >= n.listed && total >= n.total
}

func (n Need) tally(proxies []*Proxy) (listed, total int) {
	for _, p := range proxies {
		if p.IsLearner() {
			continue
		}
		total++
		if n.rule.Names(p.Name) {
			listed++
		}
	}
	return listed, total
}

// sets yields all the proxies, and then the smaller sets that meet the Need, largest first.
func (n Need) sets(all []*Proxy) iter.Seq[[]*Proxy] {
	return func(yield func([]*Proxy) bool) {
		if !yield(all) || len(all) > mostForSets {
			return
		}
		for size := len(all) - 1; size > 0; size-- {
			for members := range uint(1) << len(all) {
				if bits.OnesCount(members) != size {
					continue
				}
				set := pick(all, members)
				if n.MetBy(set) && !yield(set) {
					return
				}
			}
		}
	}
}

func pick(all []*Proxy, members uint) (set []*Proxy) {
	for i, p := range all {
		if members&(1<<i) != 0 {
			set = append(set, p)
		}
	}
	return set
}
