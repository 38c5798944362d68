package buffer

import (
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/wal"
)

// Feed is one upstream connection's hand on the log. The connection must start
// at Start: it sends the last segment again, and so proves that it continues
// this log. Positions acknowledges nothing to it until it has.
type Feed struct {
	log   *Log
	start lsn
	// next is the end of what this connection has sent and the log matches.
	next lsn
	// confirmed is the part of that which it has confirmed. Guarded by Log.mu.
	confirmed lsn
	// shutdown is confirmed while a shutdown checkpoint ends there, or zero. Guarded by Log.mu.
	shutdown lsn
	// ahead ends the early bytes that may be acknowledged to it. It changes under writeMu and Log.mu.
	ahead lsn
	// trust is for its own early bytes, or nil.
	trust *trust
	// filler ends a stretch after a segment switch, where servers may differ.
	filler lsn
	// link has scanned up to start, until the first bytes have been checked against it.
	link *wal.Scanner
	// losses is a pointer so that a Feed stays comparable.
	losses *LossPolicy

	// The proof's terms are guarded by Log.mu, and each moves one way only.

	// mustMatch is where the log was confirmed when the feed began.
	mustMatch lsn
	// upstreamEnd is where the upstream says that its WAL ends, or endOfLog.
	upstreamEnd lsn
	// tookMessage is set once a message has passed every check.
	tookMessage bool
}

// Follow starts a feed on the current timeline and ends any earlier one. It
// fails while the log has no room for more WAL.
func (l *Log) Follow() (*Feed, error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	p, err := l.eraseDirty()
	if err == nil {
		_, err = l.segmentAt(p.received)
	}
	if err == nil && p.received == p.confirmed {
		err = l.setOnlyFlushed(p, true)
	}
	if err != nil {
		return nil, err
	}
	start := l.layout.SegmentStart(p.confirmed)
	f := &Feed{
		log: l, start: start, next: start, confirmed: start, losses: new(LossPolicy),
		mustMatch: p.confirmed, upstreamEnd: endOfLog,
	}
	if start == p.confirmed && p.anchor < start {
		f.link = l.linkFrom(p.anchor, start)
	}
	l.setFeed(f)
	return f, nil
}

// setFeed needs writeMu.
func (l *Log) setFeed(f *Feed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.feed = f
	l.trust = nil
}

// Start is where the connection must begin.
func (f *Feed) Start() pglogrepl.LSN { return f.start }

// Positions returns how far this connection has confirmed the log, and the
// flush position that may be reported to it: zero until it is proven, while the
// log is fenced or learning, and once the log has failed or ended this Feed.
func (f *Feed) Positions() (confirmed, acknowledgeable pglogrepl.LSN) {
	confirmed, _, acknowledgeable = f.Reportable()
	return confirmed, acknowledgeable
}

// Reportable is Positions with the write position, which passes the flush
// position only for bytes that are acknowledged ahead.
func (f *Feed) Reportable() (confirmed, write, flush pglogrepl.LSN) {
	l := f.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if !f.proven() || l.err != nil || l.feed != f {
		return f.confirmed, 0, 0
	}
	safe := min(f.confirmed, l.pos.acknowledgeable())
	write = max(safe, f.ahead)
	flush = max(safe, min(f.ahead, l.pos.durable))
	return f.confirmed, l.pos.Bound(write), l.pos.Bound(flush)
}

// begin needs writeMu.
func (f *Feed) begin() (positions, error) {
	if f.log.feed != f {
		return positions{}, errors.New("the log no longer follows this connection")
	}
	return f.log.eraseDirty()
}

// Flushed takes bytes that the primary has flushed, and confirms them. They are
// the truth: held bytes that differ are retracted, and set aside first if they
// may have been acknowledged. Log.Flush makes them durable here.
func (f *Feed) Flushed(at pglogrepl.LSN, data []byte) error {
	l := f.log
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	p, err := f.begin()
	if err != nil {
		return err
	}
	if at != f.next || at != f.confirmed {
		return fmt.Errorf("the upstream sent WAL at %s where %s was due", at, f.confirmed)
	}
	if err := f.checkLink(data); err != nil {
		return err
	}
	overlap := min(at+lsn(len(data)), p.received)
	same, err := f.compare(data[:overlap-at], at, p.confirmed)
	if err != nil {
		return err
	}
	if same == overlap {
		return f.append(data[same-at:], same)
	}
	if same < f.ahead {
		// The truth is stored all the same, so that no handover delivers what is known to be wrong.
		alarm := f.contradicted(same)
		return errors.Join(alarm, f.replace(data[same-at:], same, p), l.flushLane(writerLane))
	}
	return f.replace(data[same-at:], same, p)
}

// replace puts flushed bytes in place of the held tail from a position on.
func (f *Feed) replace(data []byte, at lsn, p positions) error {
	if at < p.released {
		return fmt.Errorf("the upstream's WAL differs at %s from what a handover released", at)
	}
	if at < p.vouched() {
		if err := f.setAside(at, p); err != nil {
			return err
		}
	}
	if err := f.log.retract(at, "the upstream flushed other bytes"); err != nil {
		return err
	}
	return f.append(data, at)
}

// append adds flushed bytes after those that the log holds already, and confirms both.
func (f *Feed) append(data []byte, at lsn) error {
	// Even a failed append may have added a part, which the next feed finds held.
	if err := f.log.extend(data, at); err != nil {
		return err
	}
	f.next = at + lsn(len(data))
	f.confirm(f.next, at)
	return nil
}

// confirm moves the log's confirmed position to end. The held tail had the bytes up to heldTo already.
func (f *Feed) confirm(end, heldTo lsn) {
	l := f.log
	shutdown := f.findShutdown(end)
	l.mu.Lock()
	f.confirmed = end
	f.shutdown = shutdown
	f.tookMessage = true
	l.pos.confirm(end, uint64(max(heldTo, l.pos.confirmed)-l.pos.confirmed))
	wantMark := l.wantsMark()
	l.mu.Unlock()
	if wantMark {
		signal(l.wantMark)
	}
}

// Early takes bytes that an upstream proxy holds but has not confirmed.
func (f *Feed) Early(at pglogrepl.LSN, data []byte) error {
	l := f.log
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	p, err := f.begin()
	if err != nil {
		return err
	}
	if at != f.next {
		return fmt.Errorf("the upstream sent early WAL at %s where %s was due", at, f.next)
	}
	if err := f.checkLink(data); err != nil {
		return err
	}
	if err := l.appendEarly(p, data, at); err != nil {
		return err
	}
	f.next += lsn(len(data))
	f.noteMessage()
	l.vouch(f.trust, data, at)
	return nil
}

// Confirm says that the primary has flushed this connection's early bytes up to a position.
func (f *Feed) Confirm(upTo pglogrepl.LSN) error {
	f.log.writeMu.Lock()
	defer f.log.writeMu.Unlock()
	if _, err := f.begin(); err != nil {
		return err
	}
	if upTo < f.confirmed || upTo > f.next {
		return fmt.Errorf("the upstream confirmed %s, outside the early WAL that it sent (%s to %s)",
			upTo, f.confirmed, f.next)
	}
	f.confirm(upTo, upTo)
	return nil
}

// Retract withdraws this connection's early bytes from a position on. Bytes
// that may have been acknowledged or were released stay until flushed ones disprove them.
func (f *Feed) Retract(to pglogrepl.LSN) error {
	l := f.log
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	p, err := f.begin()
	if err != nil {
		return err
	}
	if to < f.confirmed || to > f.next {
		return fmt.Errorf("the upstream retracted to %s, outside the early WAL that it sent (%s to %s)",
			to, f.confirmed, f.next)
	}
	if to < f.ahead {
		return f.contradicted(to)
	}
	f.next = to
	if from := max(to, p.vouched(), p.released); from < p.received {
		if err := l.retract(from, "the upstream proxy retracted it"); err != nil {
			return err
		}
	}
	f.noteMessage()
	return nil
}
