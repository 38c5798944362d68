package groupsim

import (
	"slices"
	"strings"
)

// patience is more rounds than anything takes once the faults are over.
const patience = 20

// lastFailover mends the network, loses every primary and perhaps a proxy, and
// then tries each standby. One that can safely take over must, and must then commit.
func (w *world) lastFailover() {
	w.calm = true
	clear(w.cut[:])
	for _, s := range w.servers {
		s.handover = nil
		s.down = false
	}
	for range w.random.IntN(4) { // in which a learner may finish
		w.settle()
	}
	w.rebuildServer()
	for _, s := range w.servers {
		if s.reign != nil {
			s.crash()
		}
	}
	if w.oneIn(2) {
		p := w.anyProxy()
		p.down = true
		w.event("proxy stays down", p)
	}
	for _, i := range w.random.Perm(groupSize) {
		if s := w.servers[i]; s.reign == nil && w.failOverTo(s) {
			w.expectCommit(s)
			return
		}
	}
	w.counts["last failover has no safe heir"]++
}

func (w *world) failOverTo(s *server) bool {
	isSafe := w.canSafelyTakeOver(s)
	h := s.beginHandover()
	for range patience {
		if h.refusal == nil && !h.isReady() {
			h.step()
		}
	}
	if h.isReady() {
		s.promote()
		return true
	}
	if isSafe && !w.hasAbandonedHeir() {
		w.fail("a safe failover to %s is refused: %v", s.name, h.refusal)
	}
	return false
}

// canSafelyTakeOver judges without package plan, from whole copies of the WAL.
// Any two members have every commit that returned between them, and one that
// has followed a higher ballot has all that the other has of those.
func (w *world) canSafelyTakeOver(s *server) bool {
	for i, p := range w.proxies {
		q := w.proxies[(i+1)%groupSize]
		if p.down || q.down || !p.isMember() || !q.isMember() {
			continue
		}
		// An empty log says how far the standby must be, and cannot say on which twin.
		if (p.log.isEmpty() || q.log.isEmpty()) && !p.log.hasOwnRecord(q.log) && !q.log.hasOwnRecord(p.log) {
			continue
		}
		copies := []walCopy{s.walCopy}
		if !q.log.overtakes(p.log) {
			copies = append(copies, p.log.walCopy)
		}
		if !p.log.overtakes(q.log) {
			copies = append(copies, q.log.walCopy)
		}
		if areOneLine(copies) {
			return true
		}
	}
	return false
}

// isEmpty reports a log that began beyond an heir's fork, and has confirmed nothing since.
func (l *log) isEmpty() bool {
	return l.Followed != 0 && l.confirmed == l.oldest && !l.lineage().IsAtFork()
}

// hasOwnRecord reports that a log keeps a confirmed record of its own timeline, which continues another log's.
func (l *log) hasOwnRecord(other *log) bool {
	return l.history.Continues(other.history) && l.confirmed > l.oldest && !l.lineage().IsAtFork()
}

// overtakes is false where the other log's timeline was reached with no ballot, and so may be the later.
func (l *log) overtakes(other *log) bool {
	return l.Followed > other.Followed && (other.Followed != 0 || other.history.Timeline == 1)
}

// areOneLine reports that one of some copies continues all the others.
func areOneLine(copies []walCopy) bool {
	return slices.ContainsFunc(copies, func(longest walCopy) bool {
		return !slices.ContainsFunc(copies, func(c walCopy) bool { return !c.leadsTo(longest) })
	})
}

// expectCommit brings the deposed primaries back in some histories, to compete with the heir.
func (w *world) expectCommit(heir *server) {
	if w.oneIn(2) {
		for _, s := range w.servers {
			s.down = false
			s.write()
			s.flush()
		}
	}
	heir.write()
	heir.flush()
	for range patience {
		if w.isWhole(heir) {
			break
		}
		w.settle()
	}
	able := 0
	for _, p := range w.proxies {
		switch {
		case p.down:
		case p.needsNewDisk(heir):
			w.event("proxy needs a new data_dir", p)
		default:
			able++
		}
	}
	// Only once several disks are replaced can a server show a ballot that no proxy has heard of.
	// A learner then rightly waits for `join`.
	isForgotten := slices.ContainsFunc(w.servers[:], func(s *server) bool { return s.ballot > heir.ballot })
	switch {
	case able >= anyTwo.Need() && heir.reign.returned != heir.records:
		w.fail("no commit returns on %s after the last failover", heir.name)
	case able == groupSize && !isForgotten && !w.isWhole(heir):
		w.fail("a proxy does not become a member that follows %s", heir.name)
	case able >= anyTwo.Need():
		w.event("last failover commits", heir)
	}
}

// isWhole reports that every proxy which is up is a member, and has acknowledged all of a primary's WAL.
func (w *world) isWhole(primary *server) bool {
	return !slices.ContainsFunc(w.proxies[:], func(p *proxy) bool {
		return !p.down && (!p.isMember() || primary.reports[p.index].Flush != primary.end())
	})
}

// needsNewDisk reports the two ways in which a log cannot follow an heir. It began
// beyond the fork. Or an heir was given a held tail which the old primary then lost
// in a crash, and only one of the two has what that primary wrote instead.
func (p *proxy) needsNewDisk(heir *server) bool {
	if p.log == nil {
		return false
	}
	at := sharedLength(heir.records, p.log.records)
	if at >= min(heir.end(), p.log.confirmed) {
		return false
	}
	wasLost := func(record byte) bool { return strings.IndexByte(p.world.unflushed, record) >= 0 }
	return at < p.log.oldest || wasLost(heir.records[at]) || wasLost(p.log.records[at])
}
