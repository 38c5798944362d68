package slots

import (
	"cmp"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// This file is what an admin may do to idle slots.

// Create makes a slot that keeps WAL from a position, or from the current segment if that is zero.
func (t *Table) Create(log *store.Log, name string, at wal.LSN) error {
	return t.edit(name, func(r *record, exists bool) error {
		if exists {
			return errExists(name)
		}
		state := log.State()
		return r.keepFrom(cmp.Or(at, log.Layout().SegmentStart(state.Confirmed)), state)
	})
}

// Advance moves a slot forward to a position, or to the end of confirmed WAL if that is zero.
func (t *Table) Advance(log *store.Log, name string, at wal.LSN) error {
	return t.edit(name, func(r *record, exists bool) error {
		confirmed := log.State().Confirmed
		to := min(cmp.Or(at, confirmed), confirmed)
		switch {
		case !exists:
			return errMissing(name)
		case r.Restart == 0:
			return pgserver.Errorf(pgerrcode.ObjectNotInPrerequisiteState,
				"replication slot %q cannot be advanced: it has never reserved WAL, or has been invalidated", name)
		case to < r.Restart:
			return pgserver.Errorf(pgerrcode.ObjectNotInPrerequisiteState,
				"cannot advance replication slot to %s, minimum is %s", to, r.Restart)
		}
		r.Restart = to
		return nil
	})
}

// Import makes a slot keep at least this WAL and these rows. It never makes one
// keep less, so it is safe to repeat, and safe if the name is some other client's.
func (t *Table) Import(log *store.Log, name string, at wal.LSN, xmins Xmins) error {
	return t.edit(name, func(r *record, _ bool) error {
		r.cover(xmins)
		if !Older(uint64(at), uint64(r.Restart)) {
			return nil
		}
		return r.keepFrom(at, log.State())
	})
}

// keepFrom moves a slot to a position, or to the end of a log that has yet to reach it.
func (r *record) keepFrom(at wal.LSN, state buffer.State) error {
	if at < state.Oldest {
		return pgserver.Errorf(pgerrcode.UndefinedFile,
			"slot %q needs WAL from %s, and this proxy's begins at %s", r.Name, at, state.Oldest)
	}
	r.Restart = min(at, state.Confirmed)
	r.Invalidated = false
	return nil
}

// edit changes an idle slot, or a new one, and stores it. Retention stands still
// while change runs, so WAL that the log shows is there to be kept.
func (t *Table) edit(name string, change func(r *record, exists bool) error) error {
	if err := protocol.CheckSlotName(name); err != nil {
		return err
	}
	t.links.sync()
	if err := t.checkRoom(); err != nil && !t.has(name) {
		return err
	}
	defer t.xminsChanged.Fire() // after a failure too, in case the xmins were seen before they were undone
	return t.change(func() (undo func(), err error) { return t.editInMemory(name, change) })
}

// editInMemory needs mu.
func (t *Table) editInMemory(name string, change func(r *record, exists bool) error) (undo func(), err error) {
	s, exists := t.slots[name]
	if !exists {
		s = &slot{record: record{Name: name, IdleSince: time.Now()}}
	}
	if s.owner != 0 || s.activeOn != "" {
		return nil, errActive(s)
	}
	before := s.record
	after := before
	if err := change(&after, exists); err != nil {
		return nil, err
	}
	if !exists && t.isFull() {
		return nil, errFull
	}
	s.setNeeds(after)
	t.slots[name] = s

	return func() {
		switch {
		case t.slots[name] != s || s.owner != 0 || s.Restart != after.Restart: // someone else has had it since
		case exists:
			s.setNeeds(before)
		default:
			t.forget(name)
		}
	}, nil
}

func (s *slot) setNeeds(from record) {
	s.news.any = s.news.any || from != s.record
	s.news.position = s.news.position || from.Restart != s.Restart
	s.Restart = from.Restart
	s.Invalidated = from.Invalidated
	s.Xmins = from.Xmins
	s.ForMember = from.ForMember
}
