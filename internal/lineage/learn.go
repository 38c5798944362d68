package lineage

import (
	"fmt"
	"maps"
	"slices"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/quorum"
)

// Survey is what a learner has heard. An empty data_dir has forgotten its
// promises, so it must find any ballot that it may have promised.
type Survey struct {
	// Upstream is the host that the learner streams from, and Rule that host's synchronous_standby_names.
	Upstream Candidate
	Rule     *quorum.Rule
	// Name is the learner's application_name upstream.
	Name string

	// Ballots has what each of the other listed hosts showed, standbys included.
	Ballots map[string]ballot.Ballot
	// SilentHosts are the listed hosts that have not answered.
	SilentHosts []string
	// HostsVary is set if the list is Patroni's, which drops a server that is down or cut off.
	HostsVary bool
	// Peers are the other proxies of the group that have answered, of GroupSize with the learner.
	Peers     []Report
	GroupSize int
}

// HeardEnough reports that any handover which counted the lost log has left its
// ballot with one of those that answered: on its heir, or on another proxy that it counted.
func (s Survey) HeardEnough() bool {
	// One proxy's word that a host's ballot is over will not do: the handover may have gone on without it.
	if len(s.SilentHosts) == 0 && !s.hasRivalHost() && !s.MayLackHeir() {
		return true
	}
	// A handover under ANY k of N counts N-k+1 proxies, so k others include one of them.
	needed := s.GroupSize - 1
	hasRule := s.Rule.Names(s.Name)
	if hasRule {
		needed = s.Rule.Need()
	}
	members := 0
	for _, peer := range s.Peers {
		if !peer.IsLearner() && (!hasRule || s.Rule.Names(peer.Name)) {
			members++
		}
	}
	return members > 0 && members >= needed
}

// MayLackHeir reports that an heir may be missing from the hosts, while the only proxy that knows of it
// is silent. That cannot matter unless the upstream's commits wait for the learner.
func (s Survey) MayLackHeir() bool {
	return s.HostsVary && s.Rule.Names(s.Name) && len(s.Peers) < s.GroupSize-1
}

// hasRivalHost reports that a host shows a ballot above the upstream's.
func (s Survey) hasRivalHost() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Ballots)), s.outranksUpstream)
}

func (s Survey) outranksUpstream(b ballot.Ballot) bool {
	return !s.Upstream.Relays && b > s.Upstream.Ballot
}

// Conclude returns the highest ballot heard of, or why the upstream may have been deposed.
func (s Survey) Conclude() (highest ballot.Ballot, objection error) {
	var spent ballot.Ballot
	var holder string
	for _, host := range slices.Sorted(maps.Keys(s.Ballots)) {
		if s.Ballots[host] > highest {
			highest, holder = s.Ballots[host], host
		}
	}
	for _, peer := range s.Peers {
		if peer.Promise > highest {
			highest, holder = peer.Promise, "the proxy "+peer.Name
		}
		if peer.IsLearner() { // it may have followed a deposed primary
			continue
		}
		spent = max(spent, peer.Spent)
		if err := s.objectionOf(peer); err != nil {
			return 0, err
		}
	}
	if !s.Upstream.Relays && highest > max(spent, s.Upstream.Ballot) {
		return 0, fmt.Errorf("%s has ballot %s, of a handover that may have deposed %s",
			holder, highest, s.Upstream.Host)
	}
	return highest, nil
}

// objectionOf returns what a member of the group knows against the upstream.
func (s Survey) objectionOf(peer Report) error {
	upstream := s.Upstream
	timeline := upstream.History.Timeline
	switch {
	case peer.Awaits() && s.outranksUpstream(peer.Promise): // even if another proxy has abandoned it
		return fmt.Errorf("the proxy %s has ballot %s, of a handover that may have deposed %s",
			peer.Name, peer.Promise, upstream.Host)
	case !peer.Awaits() && timeline <= peer.FencedTimeline:
		return fmt.Errorf("the proxy %s is fenced against %s", peer.Name, upstream.Host)
	case upstream.Claim() > peer.Spent:
		return nil
	case timeline < peer.NewestTimeline:
		return fmt.Errorf("the proxy %s has seen timeline %d, which deposes %s",
			peer.Name, peer.NewestTimeline, upstream.Host)
	// A later timeline may descend from a twin of the peer's. A true successor is served once the peer has forked.
	case s.outranksUpstream(peer.Followed):
		return fmt.Errorf("the proxy %s follows ballot %s, which deposes %s", peer.Name, peer.Followed, upstream.Host)
	}
	return nil
}
