package health

import (
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
)

// tally is a primary's rule, set against those who could meet it.
type tally struct {
	// named is how many proxies the rule lists, and counting how many of them let commits return.
	named, counting int
	// sure is counting plus the other standbys that stream. doubtful is how many more may.
	sure, doubtful int
	// outsiders is how many of the rule's names cannot be proxies of the group.
	outsiders int
	// missing are the rule's names that are not known to stream.
	missing []string
}

// counts reports that the primary's commits can return through a proxy.
func (f Facts) counts(p Proxy, primary Server) bool {
	return primary.Role == status.RolePrimary && primary.Rule.Names(p.Name) &&
		f.follows(p, primary) && p.acknowledges() && !p.isStalled() && !p.cannotApply(primary)
}

// cannotApply reports that commits wait for a replay which the proxy never reports.
func (p Proxy) cannotApply(primary Server) bool {
	return p.Err == nil && primary.Level == "remote_apply" && p.Doc.Quorum.Rule == ""
}

// tally needs a primary that has a rule. A name in it that no proxy has
// is taken for that of a silent one, as far as there are any.
func (f Facts) tally(primary Server) (t tally) {
	var known, present []string
	nameless, namelessAlive := 0, 0
	for _, p := range f.Proxies {
		if p.Name == "" {
			nameless++
			namelessAlive += oneIf(p.Err != nil && !p.IsDown)
			continue
		}
		known = append(known, p.Name)
		t.named += oneIf(primary.Rule.Names(p.Name))
		switch {
		case f.counts(p, primary):
			t.counting++
			present = append(present, p.Name)
		case p.Err != nil && !p.IsDown && primary.Rule.Names(p.Name):
			t.doubtful += oneIf(primary.Senders == nil || slices.Contains(primary.Senders, p.Name))
		}
	}
	unmatched := len(primary.Rule.Without(known))
	t.named += min(nameless, unmatched)
	t.outsiders = max(0, unmatched-nameless)
	t.sure = t.counting

	others := otherSenders(primary, known)
	switch {
	case primary.Senders != nil: // a silent proxy may be connected, and stuck
		t.doubtful += min(len(others), nameless)
		t.sure += max(0, len(others)-nameless)
	case primary.Rule.NamesAll():
		t.doubtful += primary.Rule.Need()
	default:
		t.doubtful += t.outsiders + min(namelessAlive, unmatched)
	}
	if nameless == 0 {
		present = append(present, others...)
	}
	t.missing = primary.Rule.Without(present)
	return t
}

// isHeldByStalled reports that the primary waits for a stalled proxy though others could take its
// place. Under FIRST it does, for as long as that proxy is connected.
func (f Facts) isHeldByStalled(primary Server) bool {
	const stuck, moving = 1, 2
	var known []string
	var connected []quorum.Standby
	for _, p := range f.Proxies {
		known = append(known, p.Name)
		switch {
		case f.counts(p, primary):
			connected = append(connected, quorum.Standby{Name: p.Name, Flush: moving})
		case f.follows(p, primary) && p.isStalled():
			connected = append(connected, quorum.Standby{Name: p.Name, Flush: stuck})
		}
	}
	for _, name := range otherSenders(primary, known) {
		connected = append(connected, quorum.Standby{Name: name, Flush: moving})
	}
	_, reached, _, _ := primary.Rule.Reached(connected)
	return reached == stuck
}

// otherSenders are the primary's standbys that its rule lists, besides the known proxies and their probes.
func otherSenders(primary Server, known []string) (others []string) {
	for _, name := range primary.Senders {
		if primary.Rule.Names(name) && !slices.Contains(known, name) && !strings.HasPrefix(name, "walproxy ") {
			others = append(others, name)
		}
	}
	return others
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
