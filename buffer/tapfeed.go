package buffer

import (
	"fmt"

	"github.com/jackc/pglogrepl"
)

// Hints is one tap connection's hand on the log. Its bytes can only extend the
// held tail, and only after matching all of the tail before them: checksums and
// prev-links cannot tell two lives of a primary apart.
type Hints struct {
	log   *Log
	epoch uint64
	next  lsn
	// feed is the upstream connection that was there first, or nil.
	feed *Feed
	// trust is nil without a horizon. Guarded by Log.writeMu.
	trust *trust
	// told is the last confirmed position handed out for the tap. Guarded by Log.mu.
	told lsn
}

// TakeHints starts a tap connection, which must begin at its Confirmed position.
func (l *Log) TakeHints() *Hints {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &Hints{log: l, epoch: l.pos.epoch, feed: l.feed, next: l.pos.confirmed, told: l.pos.confirmed}
}

// Confirmed returns the position to tell the tap, which may then skip to it. It
// fails with ErrRetracted once the connection is of no more use.
func (h *Hints) Confirmed() (pglogrepl.LSN, error) {
	l := h.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.epoch != l.pos.epoch {
		return 0, ErrRetracted
	}
	h.told = l.pos.confirmed
	return h.told, nil
}

// Add takes early bytes. After an error the connection must be closed.
func (h *Hints) Add(at pglogrepl.LSN, data []byte) error {
	l := h.log
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	p, err := l.eraseDirty()
	if err != nil {
		return err
	}
	l.mu.Lock()
	told := h.told
	l.mu.Unlock()
	if h.epoch != p.epoch {
		return ErrRetracted
	}
	if at < h.next || at > max(h.next, told) {
		return fmt.Errorf("the tap sent WAL at %s where %s was due", at, h.next)
	}
	if err := l.appendEarly(p, data, at); err != nil {
		return err
	}
	h.next = at + lsn(len(data))
	l.vouch(h.trust, data, at)
	return nil
}
