package buffer

// This file has the rule that a Feed is acknowledged nothing until it has shown
// that it continues the log, and the comparisons by which it shows that.

import (
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/wal"
)

// ErrOtherHistory ends a Feed whose upstream has failed the proof.
var ErrOtherHistory = errors.New("it has another history under the same timeline")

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
			return 0, fmt.Errorf("the upstream's WAL differs from this proxy's at %s, "+
				"below the confirmed position %s: %w", same, confirmed, ErrOtherHistory)
		}
		f.filler = min(f.log.layout.NextSegment(same), confirmed)
	}
}

// isFiller reports whether a position follows a segment switch. A standby that
// was promoted before it got all the filler has its own bytes there.
func (l *Log) isFiller(at lsn) bool {
	followsSwitch := func(from lsn) bool {
		scanner := wal.NewScanner(l.layout, l.History().Timeline, from)
		err := l.scanTo(scanner, at)
		return err == nil && scanner.End() > at
	}
	p, _ := l.positions() // the caller has checked the error
	start := l.layout.SegmentStart(at)
	// The switch itself may begin in the segment before.
	return followsSwitch(start) || (p.anchor < start && followsSwitch(p.anchor))
}

// linkFrom returns a scanner that has read the log from anchor to end, or nil:
// WAL that does not parse proves nothing either way.
func (l *Log) linkFrom(anchor, end lsn) *wal.Scanner {
	scanner := wal.NewScanner(l.layout, l.History().Timeline, anchor)
	if err := l.scanTo(scanner, end); err != nil {
		return nil
	}
	return scanner
}

// scanTo feeds a scanner the log up to a position. It needs writeMu.
func (l *Log) scanTo(scanner *wal.Scanner, end lsn) error {
	return l.writerReader.each(scanner.Pos(), end, func(p []byte, _ lsn) error { return scanner.Feed(p, nil) })
}

// checkLink stands in for the comparison when the log is confirmed exactly to a
// segment's end. The upstream may have recycled all of that, but its first
// record must follow on from the last one here.
func (f *Feed) checkLink(data []byte) error {
	if f.link == nil || len(data) == 0 {
		return nil
	}
	if err := f.link.Feed(data, func(*wal.Record) bool { return false }); err != nil {
		return fmt.Errorf("the upstream's WAL differs from this proxy's before %s, "+
			"since it does not follow on from there (%w): %w", f.start, err, ErrOtherHistory)
	}
	f.link = nil
	return nil
}
