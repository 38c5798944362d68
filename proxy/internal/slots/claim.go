package slots

import (
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

// Claim is a slot that a client is streaming from.
type Claim struct {
	table *Table
	slot  *slot
	// xmins are the last that SetXmins was given.
	xmins       Xmins
	keptNothing bool
}

// Claim gives a slot to a connection, until Close.
func (t *Table) Claim(name string, by uint32) (*Claim, error) {
	t.lock()
	defer t.mu.Unlock()
	s := t.slots[name]
	switch {
	case s == nil:
		return nil, errMissing(name)
	case s.owner == 0:
		s.owner = by
		s.freed = make(chan struct{})
		s.IdleSince = time.Time{}
		t.links.wake()
	case s.owner != by:
		return nil, errActive(s)
	}
	return &Claim{table: t, slot: s, keptNothing: s.Restart == 0}, nil
}

// Name returns the slot's name.
func (c *Claim) Name() string { return c.slot.Name }

// KeptNothing reports that the slot kept no WAL when it was claimed.
func (c *Claim) KeptNothing() bool { return c.keptNothing }

// Close lets go of a durable slot. A temporary one stays with its connection.
func (c *Claim) Close() {
	c.table.lock()
	defer c.table.mu.Unlock()
	if !c.slot.temporary {
		c.slot.free()
		c.table.links.wake()
	}
}

// Flushed moves the slot to where its client has flushed, in either direction, as
// PostgreSQL does. A client that streams kept WAL again makes an invalidated slot good.
func (c *Claim) Flushed(at, oldestKept wal.LSN) {
	if at >= oldestKept {
		c.table.post(c.slot, func(r *report) { r.flushed = at })
	}
}

// SetXmins takes the client's feedback. Xmins that keep more are stored at once:
// after a crash, the stored ones are all that keeps the primary from being told to let go.
func (c *Claim) SetXmins(xmins Xmins) error {
	isAdvance := c.slot.hasClientsXmins.Load() && !xmins.KeepsMoreThan(c.xmins)
	c.xmins = xmins
	if isAdvance {
		c.table.post(c.slot, func(r *report) { r.xmins, r.hasXmins = xmins, true })
		return nil
	}
	c.table.lock()
	keepsMore := xmins.KeepsMoreThan(c.slot.Xmins)
	c.slot.Xmins = xmins
	c.slot.hasClientsXmins.Store(true)
	c.slot.news.any = true
	c.table.mu.Unlock()
	if !keepsMore {
		return nil
	}
	defer c.table.xminsChanged.Fire()
	if c.slot.temporary {
		return nil
	}
	c.table.links.wake()
	return c.table.Save()
}
