package slots

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// This file keeps the table and the group's ledger in step. All of it needs mu.
//
// What a client or an admin does to a slot is published. What this proxy does
// to its own copy is not: invalidation, the expiry of xmins, and a fork's cut.

// news is what a client or an admin has done to a slot. It lasts until it is published and the client has left.
type news struct {
	any, position bool
	// wasPublished is set once the first of it is in the ledger.
	wasPublished bool
}

func (t *Table) isInGroup() bool { return len(t.settings.Get().Members) > 0 }

// publish writes the news of the table into the ledger.
func (t *Table) publish() {
	log, err := t.store.Log()
	if err != nil {
		return
	}
	history := log.History()
	inGroup := t.isInGroup()
	for _, s := range t.slots {
		switch {
		case s.temporary:
		case !inGroup && s.news.any:
			s.Shared = ""
		case !inGroup:
		case s.Shared == "":
			// It may be stale or repaired, so it adds to what the group keeps and replaces nothing.
			t.writeHold(s, s.needs(history), func(h hold) bool { return h.Write.Writer != t.writer })
		case s.news.any:
			t.publishNews(s, history)
		}
		if s.owner == 0 {
			s.news = news{}
		}
	}
}

// publishNews replaces every hold on a slot but that of another client, on another proxy. The first time it
// replaces that too: most likely it is this client's, who has moved. If not, that proxy writes it again.
func (t *Table) publishNews(s *slot, history wal.History) {
	sparesRivals := s.news.wasPublished
	s.news.wasPublished = true
	isRivals := func(h hold) bool { return sparesRivals && t.isUsedAt(h.Write.Writer, s.Name) }
	replaced := slices.DeleteFunc(slices.Clone(t.ledger.Slots[s.Name]), isRivals)
	group := combine(replaced, history, 0)
	s.ForMember = s.ForMember || group.ForMember
	wanted := s.needs(history)
	// This copy may lack WAL that the others have. Only a client's word on its position moves theirs.
	if !s.news.position && len(replaced) > 0 {
		wanted.Restart = group.Restart
		wanted.Timeline = history.TimelineAt(group.Restart)
		wanted.Invalidated = group.Invalidated
	}
	isStale := func(h hold) bool { return h.Write.Writer != t.writer || h.needs != wanted }
	if len(replaced) == 0 || slices.ContainsFunc(replaced, isStale) {
		t.writeHold(s, wanted, isRivals)
	}
}

func (t *Table) writeHold(s *slot, n needs, spared func(hold) bool) {
	t.serial++
	at := dot{Writer: t.writer, Serial: t.serial}
	t.ledger.write(s.Name, at, n, spared)
	s.Shared = stamp([]hold{{Write: at}})
}

func (r *record) needs(history wal.History) needs {
	return needs{
		Restart:     r.Restart,
		Timeline:    history.TimelineAt(r.Restart),
		Xmins:       r.Xmins,
		Invalidated: r.Invalidated,
		ForMember:   r.ForMember,
	}
}

// stamp differs for any two lists of holds that different writes have made.
func stamp(holds []hold) string {
	var writes []string
	for _, h := range holds {
		writes = append(writes, fmt.Sprint(h.Write.Writer, ":", h.Write.Serial))
	}
	slices.Sort(writes)
	return strings.Join(slices.Compact(writes), " ")
}

// adopt makes the idle slots what the ledger says. It follows publish, and returns the slots that came and went.
func (t *Table) adopt(log *store.Log) (added, dropped []string) {
	for name, s := range t.slots {
		switch {
		case s.Shared == "" || t.ledger.Slots[name] != nil:
		case s.owner != 0: // whoever dropped it could not know of this client
			s.Shared = ""
		default:
			delete(t.slots, name)
			dropped = append(dropped, name)
		}
	}
	history := log.History()
	oldest := log.State().Oldest
	for name, holds := range t.ledger.Slots {
		if t.slots[name] == nil {
			t.slots[name] = &slot{record: record{Name: name}}
			added = append(added, name)
		}
		if s := t.slots[name]; s.owner == 0 {
			t.follow(s, combine(holds, history, oldest), stamp(holds), oldest)
		}
	}
	t.noteUsers()
	return added, dropped
}

// follow brings an idle copy up to date. While it has no client and no news, what this proxy did to it stands.
func (t *Table) follow(s *slot, group needs, groupStamp string, oldest wal.LSN) {
	hasNews := s.Shared != groupStamp
	if hasNews {
		s.Shared = groupStamp
		s.ForMember = group.ForMember
		s.IdleSince = time.Now()
	}
	// A copy whose WAL is missing here keeps what there is, for when its client has caught up.
	// But a new proxy must not take up a slot that the others have given up.
	isOutOfReach := group.Restart != 0 && group.Restart < oldest
	switch {
	case isOutOfReach && (s.Invalidated || t.isGivenUpElsewhere(s.Name)):
		s.invalidate()
	case hasNews, s.activeOn != "", s.Invalidated && group.Restart != 0:
		s.Restart = group.Restart
		s.Invalidated = group.Invalidated
		s.Xmins = group.Xmins
	}
	// A proxy that follows another of its group would pass its own xmins round for ever.
	if s.Name == t.settings.Get().Upstream.Slot {
		s.Xmins = Xmins{}
	}
}

// noteUsers marks the slots that have a client on another proxy. They are not idle.
func (t *Table) noteUsers() {
	for _, s := range t.slots {
		s.activeOn = ""
		for _, p := range t.peers {
			if p.InUse[s.Name] && !s.temporary {
				s.activeOn = max(s.activeOn, p.Name)
			}
		}
		switch {
		case s.activeOn != "":
			s.IdleSince = time.Time{}
		case s.owner == 0 && s.IdleSince.IsZero():
			s.IdleSince = time.Now()
		}
	}
}

func (t *Table) isUsedAt(writer, name string) bool {
	return t.anyPeer(func(p sender) bool { return p.Writer == writer && p.InUse[name] })
}

func (t *Table) isGivenUpElsewhere(name string) bool {
	return t.anyPeer(func(p sender) bool { return p.GivenUp[name] })
}

func (t *Table) anyPeer(is func(sender) bool) bool {
	for _, p := range t.peers {
		if is(p) {
			return true
		}
	}
	return false
}
