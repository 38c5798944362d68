package proxy

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/clock"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
)

// slot is a physical replication slot. Its exported fields are the stored form.
type slot struct {
	Name        string `json:"name"`
	Restart     lsn    `json:"restart_lsn"` // zero reserves nothing
	Invalidated bool   `json:"invalidated"`
	hold
	// IdleSince is zero while a client has the slot.
	IdleSince time.Time `json:"idle_since,omitzero"`

	temporary bool
	owner     uint32        // the connection that has it, or zero
	freed     chan struct{} // closed when the owner lets go
}

// slotTable holds the slots. Creating and dropping are durable at once;
// positions are stored lazily, and retention goes by the stored ones.
type slotTable struct {
	fs    disk.FS
	clock clock.Clock

	// saveMu is held to write the file, and is taken before mu.
	saveMu   sync.Mutex
	reserved bool

	mu     sync.Mutex
	slots  map[string]*slot
	stored []slot
	failed error // a failed flush
}

func newSlotTable(fsys disk.FS, clock clock.Clock) *slotTable {
	return &slotTable{fs: fsys, clock: clock, slots: map[string]*slot{}}
}

// sorted needs mu.
func (t *slotTable) sorted() []*slot {
	slots := make([]*slot, 0, len(t.slots))
	for _, name := range slices.Sorted(maps.Keys(t.slots)) {
		slots = append(slots, t.slots[name])
	}
	return slots
}

var errSlotsFull = &pgserver.Error{Code: "53400", Message: "all replication slots are in use", Hint: "Free one or increase slots.max."}

func errSlotExists(name string) error {
	return pgserver.Errorf("42710", "replication slot %q already exists", name)
}

func errNoSlot(name string) error {
	return pgserver.Errorf("42704", "replication slot %q does not exist", name)
}

func errSlotActive(s *slot) error {
	return pgserver.Errorf("55006", "replication slot %q is active for PID %d", s.Name, s.owner)
}

// add makes a slot. A temporary one comes with its owner.
func (t *slotTable) add(s slot, most int) error {
	if err := protocol.CheckSlotName(s.Name); err != nil {
		return err
	}
	if s.temporary {
		s.freed = make(chan struct{})
	} else {
		s.IdleSince = t.clock.Now()
	}
	t.mu.Lock()
	_, exists := t.slots[s.Name]
	full := len(t.slots) >= most
	if !exists && !full {
		t.slots[s.Name] = &s
	}
	t.mu.Unlock()
	switch {
	case exists:
		return errSlotExists(s.Name)
	case full:
		return errSlotsFull
	case s.temporary:
		return nil
	}
	return t.saveOrUndo(func() { delete(t.slots, s.Name) })
}

// edit changes an idle slot, or a new one, and stores it. Retention waits while change runs.
func (t *slotTable) edit(name string, most int, change func(s *slot, exists bool) error) error {
	if err := protocol.CheckSlotName(name); err != nil {
		return err
	}
	t.mu.Lock()
	s, exists := t.slots[name]
	if !exists {
		s = &slot{Name: name, IdleSince: t.clock.Now()}
	}
	before, after := *s, *s
	err := change(&after, exists)
	switch {
	case s.owner != 0:
		err = errSlotActive(s)
	case err == nil && !exists && len(t.slots) >= most:
		err = errSlotsFull
	case err == nil:
		s.Restart, s.Invalidated, s.hold = after.Restart, after.Invalidated, after.hold
		t.slots[name] = s
	}
	t.mu.Unlock()
	if err != nil {
		return err
	}
	return t.saveOrUndo(func() {
		switch {
		case t.slots[name] != s || s.owner != 0 || s.Restart != after.Restart: // someone else has had it since
		case exists:
			s.Restart, s.Invalidated, s.hold = before.Restart, before.Invalidated, before.hold
		default:
			delete(t.slots, name)
		}
	})
}

// drop removes a slot. If another connection has it, it also returns a channel that closes when that lets go.
func (t *slotTable) drop(name string, by uint32) (<-chan struct{}, error) {
	t.mu.Lock()
	s := t.slots[name]
	switch {
	case s == nil:
		t.mu.Unlock()
		return nil, errNoSlot(name)
	case s.owner != 0 && s.owner != by:
		defer t.mu.Unlock()
		return s.freed, errSlotActive(s)
	}
	delete(t.slots, name)
	t.free(s)
	t.mu.Unlock()
	if s.temporary {
		return nil, nil
	}
	return nil, t.saveOrUndo(func() { t.slots[name] = s })
}

// get returns a copy of a slot.
func (t *slotTable) get(name string) (slot, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.slots[name]; s != nil {
		return *s, true
	}
	return slot{}, false
}

// inUseBy reports whether a connection has any slot.
func (t *slotTable) inUseBy(owner uint32) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.slots {
		if s.owner == owner {
			return true
		}
	}
	return false
}

// acquire gives a slot to a connection, until release.
func (t *slotTable) acquire(name string, by uint32) (*slot, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.slots[name]
	switch {
	case s == nil:
		return nil, errNoSlot(name)
	case s.owner != 0 && s.owner != by:
		return nil, errSlotActive(s)
	case s.owner == 0:
		s.owner, s.freed, s.IdleSince = by, make(chan struct{}), time.Time{}
	}
	return s, nil
}

// release lets go of a durable slot. A temporary one stays with its connection.
func (t *slotTable) release(s *slot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !s.temporary {
		t.free(s)
	}
}

// free needs mu.
func (t *slotTable) free(s *slot) {
	if s.owner != 0 {
		close(s.freed)
		s.owner, s.IdleSince = 0, t.clock.Now()
	}
}

// dropTemporary removes a connection's temporary slots, and reports whether it had any.
func (t *slotTable) dropTemporary(owner uint32) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := len(t.slots)
	for name, s := range t.slots {
		if s.temporary && s.owner == owner {
			t.free(s)
			delete(t.slots, name)
		}
	}
	return len(t.slots) < before
}

// flushed moves a slot to where its client has flushed, in either direction, as
// PostgreSQL does. A client that streams kept WAL again makes an invalidated slot good.
func (t *slotTable) flushed(s *slot, at, oldest lsn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at >= oldest {
		s.Restart, s.Invalidated = at, false
	}
}

// setHold stores a hold that has grown at once: after a crash, the stored holds
// are all that keeps the primary from being told to let go.
func (t *slotTable) setHold(s *slot, h hold) error {
	t.mu.Lock()
	grown := older(h.Xmin, s.Xmin) || older(h.CatalogXmin, s.CatalogXmin)
	s.hold = h
	t.mu.Unlock()
	if !grown || s.temporary {
		return nil
	}
	return t.save()
}

// cutBack moves slots beyond a fork back to it.
func (t *slotTable) cutBack(fork lsn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.slots {
		s.Restart = min(s.Restart, fork)
	}
}

// expireHolds drops the holds of slots that have been idle for too long, and returns their names.
func (t *slotTable) expireHolds(timeout time.Duration) (names []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.clock.Now()
	for _, s := range t.slots {
		if timeout > 0 && s.owner == 0 && s.hold != (hold{}) && now.Sub(s.IdleSince) >= timeout {
			s.hold, names = hold{}, append(names, s.Name)
		}
	}
	return names
}

func (t *slotTable) status() []status.Slot {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := []status.Slot{}
	for _, s := range t.sorted() {
		list = append(list, status.Slot{
			Name: s.Name, Restart: status.LSN(s.Restart), Active: s.owner != 0, Temporary: s.temporary,
			Invalidated: s.Invalidated, Xmin: s.Xmin, CatalogXmin: s.CatalogXmin, InactiveSince: s.IdleSince,
		})
	}
	return list
}
