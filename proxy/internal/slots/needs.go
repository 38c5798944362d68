package slots

import (
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

// This file is what the slots need kept, and when they give it up.

// eachRecord visits the slots as they would be after a crash, and as they are. It needs mu.
func (t *Table) eachRecord(visit func(*record)) {
	for i := range t.stored {
		visit(&t.stored[i])
	}
	for _, s := range t.slots {
		visit(&s.record)
	}
}

// EachXmins visits what the slots keep from vacuum now, and what they would after
// a crash. The upstream is thus never told more than a restarted proxy knows, and
// a restart never has to move the upstream's xmin back.
func (t *Table) EachXmins(visit func(xmins Xmins, name string)) {
	t.lock()
	defer t.mu.Unlock()
	t.eachRecord(func(r *record) { visit(r.Xmins, r.Name) })
}

// WithNeeded lowers a position to what any slot needs, now or after a crash,
// and calls use with it while no slot can move.
func (t *Table) WithNeeded(needed wal.LSN, use func(wal.LSN)) {
	t.lock()
	defer t.mu.Unlock()
	t.eachRecord(func(r *record) {
		if r.Restart != 0 {
			needed = min(needed, r.Restart)
		}
	})
	use(needed)
}

// InvalidateBelow gives up on the slots that need WAL below a position, and returns their names.
func (t *Table) InvalidateBelow(at wal.LSN) []string {
	return t.alter(func(s *slot) bool {
		if s.Restart == 0 || s.Restart >= at {
			return false
		}
		s.invalidate()
		return true
	})
}

// invalidate gives up on this proxy's copy. Another may have more room.
func (s *slot) invalidate() {
	s.Restart = 0
	s.Invalidated = true
	s.Xmins = Xmins{}
	s.hasClientsXmins.Store(false)
	s.news = news{}
}

// ExpireXmins clears the xmins of slots that have been idle for slots.xmin_timeout, and returns their names.
func (t *Table) ExpireXmins() []string {
	timeout := t.settings.Get().Slots.XminTimeout
	if timeout == 0 {
		return nil
	}
	now := time.Now()
	return t.alter(func(s *slot) bool {
		if s.owner != 0 || s.activeOn != "" || s.Xmins == (Xmins{}) || now.Sub(s.IdleSince) < timeout {
			return false
		}
		s.Xmins = Xmins{}
		return true
	})
}

// cutBack moves slots beyond a fork back to it.
func (t *Table) cutBack(fork wal.LSN) {
	t.lock()
	defer t.mu.Unlock()
	for _, s := range t.slots {
		s.Restart = min(s.Restart, fork)
	}
}
