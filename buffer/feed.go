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
	// filler ends a stretch after a segment switch, where servers may differ.
	filler lsn
	// link has scanned up to start, until the first bytes have been checked against it.
	link *wal.Scanner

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
	p, err := l.ready()
	if err == nil {
		_, err = l.segmentAt(p.received)
	}
	if err != nil {
		return nil, err
	}
	start := l.layout.SegmentStart(p.confirmed)
	f := &Feed{log: l, start: start, next: start, confirmed: start, mustMatch: p.confirmed, upstreamEnd: endOfLog}
	if start == p.confirmed && p.anchor < start {
		f.link = wal.NewScanner(l.layout, l.History().Timeline, p.anchor)
		if l.checker.each(p.anchor, start, func(p []byte, _ lsn) error { return f.link.Feed(p, nil) }) != nil {
			f.link = nil // WAL that does not parse proves nothing either way
		}
	}
	l.setFeed(f)
	return f, nil
}

// checkLink stands in for the comparison when the log is confirmed exactly to a
// segment's end. The upstream may have recycled all of that, but its first
// record must follow on from the last one here.
func (f *Feed) checkLink(data []byte) error {
	if f.link == nil || len(data) == 0 {
		return nil
	}
	if err := f.link.Feed(data, func(*wal.Record) bool { return false }); err != nil {
		return fmt.Errorf("the upstream's WAL differs from this proxy's before %s, since it does not follow on from there (%w): "+
			"it has another history under the same timeline", f.start, err)
	}
	f.link = nil
	return nil
}

// setFeed needs writeMu.
func (l *Log) setFeed(f *Feed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.feed = f
}

// Start is where the connection must begin.
func (f *Feed) Start() pglogrepl.LSN { return f.start }

// UpstreamEndsAt gives the flush position that the upstream stated in
// IDENTIFY_SYSTEM, so that one with nothing to send can be proven. It is optional.
func (f *Feed) UpstreamEndsAt(flushed pglogrepl.LSN) {
	f.log.mu.Lock()
	defer f.log.mu.Unlock()
	f.upstreamEnd = min(f.upstreamEnd, flushed)
}

// Proven reports whether the upstream has shown that it continues this log.
// Once true it stays so. Any goroutine may call it.
func (f *Feed) Proven() bool {
	f.log.mu.Lock()
	defer f.log.mu.Unlock()
	return f.proven()
}

// proven needs Log.mu. Any earlier, even the position at which the stream began
// could release commits of another history, which the log lacks.
//
// A log that is confirmed exactly to a segment's end has no bytes to match. It
// waits for the first message, which checkLink judges, unless none is due.
func (f *Feed) proven() bool {
	matched := f.confirmed >= f.mustMatch
	linked := f.tookMessage || f.confirmed >= f.upstreamEnd
	return matched && linked
}

// noteMessage counts a message that confirms nothing towards the proof.
func (f *Feed) noteMessage() {
	f.log.mu.Lock()
	defer f.log.mu.Unlock()
	f.tookMessage = true
}

// Positions returns how far this connection has confirmed the log, and the
// flush position that may be reported to it: zero until it is proven, while the
// log is fenced, and once the log has failed or ended this Feed.
func (f *Feed) Positions() (confirmed, acknowledgeable pglogrepl.LSN) {
	l := f.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if !f.proven() || l.err != nil || l.pos.fenced() || l.feed != f {
		return f.confirmed, 0
	}
	return f.confirmed, min(f.confirmed, l.pos.acknowledgeable())
}

// begin needs writeMu.
func (f *Feed) begin() (positions, error) {
	if f.log.feed != f {
		return positions{}, errors.New("the log no longer follows this connection")
	}
	return f.log.ready()
}

// Flushed takes bytes that the primary has flushed. They are the truth: held
// bytes that differ are retracted.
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
	end := at + lsn(len(data))
	overlap := min(end, p.received)
	same, err := f.compare(data[:overlap-at], at, p.confirmed)
	if err != nil {
		return err
	}
	if same < overlap {
		if same < p.released {
			return fmt.Errorf("the upstream's WAL differs at %s from what a handover released", same)
		}
		if err := l.retract(same, "the upstream flushed other bytes"); err != nil {
			return err
		}
	}
	// Even a failed append may have added a part, which the next feed finds held.
	if err := l.extend(data[same-at:], same); err != nil {
		return err
	}
	f.next = end
	f.confirm(end, same)
	return nil
}

// compare returns where data first differs from the log. Below confirmed, a
// difference means that the upstream has another history.
func (f *Feed) compare(data []byte, at, confirmed lsn) (lsn, error) {
	end := at + lsn(len(data))
	for from := at; ; {
		from = min(max(from, f.filler), end)
		same, err := f.log.firstDifference(data[from-at:], from)
		if err != nil || same == end || same >= confirmed {
			return same, err
		}
		if !f.log.isFiller(same) {
			return 0, fmt.Errorf("the upstream's WAL differs from this proxy's at %s, below the confirmed position %s: "+
				"it has another history under the same timeline", same, confirmed)
		}
		f.filler = min(f.log.layout.NextSegment(same), confirmed)
	}
}

// isFiller reports whether a position follows a segment switch. A standby that
// was promoted before it got all the filler has its own bytes there.
func (l *Log) isFiller(at lsn) bool {
	followsSwitch := func(from lsn) bool {
		scanner := wal.NewScanner(l.layout, l.History().Timeline, from)
		err := l.checker.each(from, at, func(p []byte, _ lsn) error { return scanner.Feed(p, nil) })
		return err == nil && scanner.End() > at
	}
	p, _ := l.positions() // the caller has checked the error
	start := l.layout.SegmentStart(at)
	// The switch itself may begin in the segment before.
	return followsSwitch(start) || (p.anchor < start && followsSwitch(p.anchor))
}

// confirm moves the log's confirmed position to end. Bytes up to held were there already.
func (f *Feed) confirm(end, held lsn) {
	l := f.log
	l.mu.Lock()
	f.confirmed = end
	f.tookMessage = true
	l.pos.confirm(end, uint64(max(held, l.pos.confirmed)-l.pos.confirmed))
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
	if err := l.hold(p, data, at); err != nil {
		return err
	}
	f.next += lsn(len(data))
	f.noteMessage()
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
		return fmt.Errorf("the upstream confirmed %s, outside the early WAL that it sent (%s to %s)", upTo, f.confirmed, f.next)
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
		return fmt.Errorf("the upstream retracted to %s, outside the early WAL that it sent (%s to %s)", to, f.confirmed, f.next)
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
