package buffer

// This file has the rules under which early bytes may be acknowledged before
// the upstream has confirmed them. None is, unless their source states a horizon.

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/wal"
)

// ErrContradicted ends a Feed whose upstream has disproved bytes that were
// acknowledged to it. A primary remembers the position, and lets commits below it return unprotected.
var ErrContradicted = errors.New("the upstream contradicts early WAL that was acknowledged to it")

// trust is what one source of early bytes has earned with the log's Feed. It ends with either.
type trust struct {
	// horizon ends all that the primary's files held when the source began. An
	// earlier life of the primary may have written that.
	horizon lsn
	// firstNew ends the source's first early record beyond the horizon, or is zero. Guarded by Log.mu.
	firstNew lsn
	// scanner follows what the source delivers, under writeMu. It is nil while it has no place.
	scanner *wal.Scanner
	// checkedFrom starts the first record that the scanner has seen whole, or is zero.
	checkedFrom lsn
}

// Trust says how far the source of early bytes is from being acknowledged ahead.
type Trust struct {
	// Horizon is zero while no source has stated one.
	Horizon pglogrepl.LSN
	// Earned is set once the mark has passed a record that the source delivered beyond its horizon.
	Earned bool
}

// Trust describes the present source of early bytes.
func (l *Log) Trust() Trust {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.trust == nil {
		return Trust{}
	}
	return Trust{Horizon: l.trust.horizon, Earned: l.trust.isEarned(&l.pos)}
}

// isEarned needs Log.mu. A tap on another server cannot deliver a new record that
// the walsender confirms. The mark makes that last: after a crash, confirmed WAL
// then shows a handover that another proxy's tail is of an earlier life.
func (t *trust) isEarned(p *positions) bool { return t.firstNew != 0 && p.mark >= t.firstNew }

// beginTrust replaces any earlier source. It needs writeMu, and returns nil for no horizon.
func (l *Log) beginTrust(horizon lsn) *trust {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trust = nil
	if horizon != 0 {
		l.trust = &trust{horizon: horizon}
	}
	return l.trust
}

// Horizon lets the early bytes that an upstream proxy sends next be acknowledged
// ahead, once they have earned it. Zero withdraws that.
func (f *Feed) Horizon(at pglogrepl.LSN) {
	l := f.log
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.feed == f {
		f.trust = l.beginTrust(at)
	}
}

// Horizon is Feed.Horizon for a tap. Only the Feed that the log had at TakeHints
// hears of the bytes, and it must be a primary's own. That connection ends with
// the primary's life, and so a later life is never acknowledged an earlier one's bytes.
func (h *Hints) Horizon(at pglogrepl.LSN) {
	l := h.log
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if h.feed != nil && h.feed == l.feed {
		h.trust = l.beginTrust(at)
	}
}

// Close says that the tap's connection has ended.
func (h *Hints) Close() {
	l := h.log
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if h.trust == l.trust {
		l.beginTrust(0)
	}
}

// vouch lets bytes that a source has just delivered, and that the log now holds, be
// acknowledged ahead. It needs writeMu, so no retraction can miss that they were.
func (l *Log) vouch(t *trust, data []byte, at lsn) {
	if t == nil || t != l.trust {
		return
	}
	end, isValid := t.scan(l, data, at)
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &l.pos
	switch {
	case !isValid: // a source that has sent damage must earn its trust again
		t.firstNew = 0
	case t.firstNew == 0 && end > t.horizon && end > p.confirmed:
		t.firstNew = end
	case p.confirmed < t.checkedFrom: // it skipped into a record, the rest of which nothing has checked
	case t.isEarned(p) && end <= p.acknowledgeLimit():
		l.feed.ahead = max(l.feed.ahead, end)
		p.ahead = max(p.ahead, end)
	}
}

// scan returns the end of the last record that data completes, or zero. It leaves out a shutdown
// checkpoint, so that a primary stops only once its walsender has delivered everything.
func (t *trust) scan(l *Log, data []byte, at lsn) (end lsn, isValid bool) {
	if t.scanner == nil || t.scanner.Pos() != at { // a source skips only to a position that is confirmed
		t.scanner = wal.NewScanner(l.layout, l.History().Timeline, at)
		t.checkedFrom = 0
	}
	err := t.scanner.Feed(data, func(record *wal.Record) bool {
		t.checkedFrom = cmp.Or(t.checkedFrom, record.Start)
		if !record.IsShutdown() {
			end = record.End
		}
		return true
	})
	if err != nil {
		t.scanner = nil
	}
	return end, err == nil
}

// contradicted ends a Feed, and words why. It needs writeMu.
//
// Commits up to the acknowledged position will return without the proxy. So,
// like a learner, the log counts in no handover until it has got there.
func (f *Feed) contradicted(at lsn) error {
	f.log.setFeed(nil)
	alarm := fmt.Errorf("%w, from %s to %s", ErrContradicted, at, f.ahead)
	return errors.Join(alarm, f.log.amendStanding(func(s *Standing) { s.CatchUp = max(s.CatchUp, f.ahead) }))
}
