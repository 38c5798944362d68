package buffer

import (
	"errors"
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
	// told is the last confirmed position handed out for the tap. Guarded by Log.mu.
	told lsn
}

// TakeHints starts a tap connection, which must begin at its Confirmed position.
func (l *Log) TakeHints() *Hints {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &Hints{log: l, epoch: l.pos.epoch, next: l.pos.confirmed, told: l.pos.confirmed}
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
	p, err := l.ready()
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
	if err := l.hold(p, data, at); err != nil {
		return err
	}
	h.next = at + lsn(len(data))
	return nil
}

// hold checks early bytes against the log and appends the rest. It needs writeMu.
func (l *Log) hold(p positions, data []byte, at lsn) error {
	end, window := at+lsn(len(data)), Window(l.options.Memory)
	if end > max(p.received, p.confirmed+lsn(window)) {
		return fmt.Errorf("early WAL up to %s is more than %d bytes beyond the confirmed position", end, window)
	}
	if at < p.oldest {
		return ErrRemoved
	}
	overlap := min(end, p.received)
	same, err := l.firstDifference(data[:overlap-at], at)
	if err != nil {
		return err
	}
	if same < overlap {
		return fmt.Errorf("early WAL differs at %s from the bytes held", same)
	}
	if same == end {
		return nil
	}
	if p.fenced() {
		return errors.New("the log is fenced and takes no early WAL")
	}
	return l.extend(data[same-at:], same)
}
