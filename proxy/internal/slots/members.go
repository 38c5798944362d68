package slots

import (
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// This file is the slots of Patroni's members. Their mark tells them from a user's once the member has gone.

// KeepForMember marks a slot as a member's. If there is none, it makes one that keeps all WAL until its client reports.
func (t *Table) KeepForMember(log *store.Log, name string) error {
	if t.markForMember(name) {
		return nil
	}
	return t.edit(name, func(r *record, exists bool) error {
		if exists {
			return nil
		}
		r.ForMember = true
		state := log.State()
		return r.keepFrom(state.Oldest, state)
	})
}

func (t *Table) markForMember(name string) (exists bool) {
	t.lock()
	defer t.mu.Unlock()
	s := t.slots[name]
	if s != nil && !s.ForMember && !s.Invalidated {
		s.ForMember = true
		s.news.any = true
	}
	return s != nil
}

// IdleMemberSlots returns the marked slots that have no client on any proxy.
func (t *Table) IdleMemberSlots() (names []string) {
	t.lock()
	defer t.mu.Unlock()
	for name, s := range t.slots {
		if s.ForMember && s.owner == 0 && s.activeOn == "" {
			names = append(names, name)
		}
	}
	return names
}
