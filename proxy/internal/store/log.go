package store

import (
	"time"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/wal"
)

// Log is a buffer.Log whose changes are announced. A write that fails is
// announced too, since it may have got part of the way.
type Log struct {
	*buffer.Log
	events *events
}

// Flush makes what was received durable.
func (l *Log) Flush() { l.Log.Flush(l.events.progressed.Fire) }

// NoteDelay says how long the WAL that comes next has been held back.
func (l *Log) NoteDelay(delay time.Duration) { l.events.delayed.Fire(delay) }

// Fork moves the log to a timeline that leaves the current one at a position.
// heir is the ballot of the server whose own timeline that is, or zero.
func (l *Log) Fork(at wal.LSN, timeline uint32, histories map[uint32][]byte, heir ballot.Ballot) error {
	return l.cutBack(at, func() error { return l.ForkUnder(timeline, histories, heir) })
}

// Rewind takes the log back to a position at which it left an ancestor.
func (l *Log) Rewind(at wal.LSN, ancestor uint32) error {
	return l.cutBack(at, func() error { return l.Log.Rewind(ancestor) })
}

func (l *Log) cutBack(at wal.LSN, change func() error) error {
	l.events.forking.Fire(at)
	if err := change(); err != nil {
		return err
	}
	l.events.forked.Fire(at)
	l.events.confirmed.Fire()
	return nil
}

// Amend changes the log's standing, which may lift the fence or end a learner's silence.
func (l *Log) Amend(change func(*ballot.Standing)) error {
	wasFenced := l.State().Fenced
	if err := l.Log.Amend(change); err != nil {
		return err
	}
	if wasFenced && !l.State().Fenced {
		l.events.unfenced.Fire()
	}
	l.events.progressed.Fire()
	return nil
}

// Fence stops acknowledgement until an heir shows the ballot or, with none, a timeline above this one.
func (l *Log) Fence(timeline uint32, promise ballot.Ballot) error {
	defer l.events.tailChanged.Fire() // a torn tail is retracted
	if err := l.FenceUnder(timeline, promise); err != nil {
		return err
	}
	l.events.fenced.Fire()
	return nil
}

// Release records that the held tail may leave the log.
func (l *Log) Release() error {
	defer l.events.tailChanged.Fire()
	_, err := l.Log.Release()
	return err
}

// Unfence lifts the fence. With force, it retracts released WAL that the upstream has not confirmed.
func (l *Log) Unfence(force bool) error {
	defer l.events.confirmed.Fire() // the standby that was given that WAL must hear of it
	if err := l.Log.Unfence(force); err != nil {
		return err
	}
	l.events.unfenced.Fire()
	return nil
}

// Feed is a buffer.Feed whose changes are announced.
type Feed struct {
	*buffer.Feed
	layout wal.Layout
	events *events
}

// Follow starts the feed of a new upstream connection.
func (l *Log) Follow() (*Feed, error) {
	feed, err := l.Log.Follow()
	if err != nil {
		return nil, err
	}
	return &Feed{Feed: feed, layout: l.Layout(), events: l.events}, nil
}

// Flushed takes bytes that the primary has flushed.
func (f *Feed) Flushed(at wal.LSN, data []byte) error {
	f.events.announceWrite(f.layout, at, data)
	return f.announceConfirmation(at+wal.LSN(len(data)), f.Feed.Flushed(at, data))
}

// Confirm says that the primary has flushed this connection's early bytes up to a position.
func (f *Feed) Confirm(upTo wal.LSN) error { return f.announceConfirmation(upTo, f.Feed.Confirm(upTo)) }

// announceConfirmation goes in the order of urgency: a commit may be waiting
// for nothing but the acknowledgement. It returns outcome.
func (f *Feed) announceConfirmation(end wal.LSN, outcome error) error {
	if outcome == nil {
		f.events.progressed.Fire()
		f.events.confirmedTo.Fire(end)
	}
	f.events.confirmed.Fire()
	return outcome
}

// Early takes bytes that an upstream proxy has not confirmed.
func (f *Feed) Early(at wal.LSN, data []byte) error {
	f.events.announceWrite(f.layout, at, data)
	defer f.events.announceEarly()
	return f.Feed.Early(at, data)
}

// Retract withdraws this connection's early bytes from a position on.
func (f *Feed) Retract(to wal.LSN) error {
	defer f.events.tailChanged.Fire()
	return f.Feed.Retract(to)
}

// Hints is a buffer.Hints whose changes are announced.
type Hints struct {
	*buffer.Hints
	layout wal.Layout
	events *events
}

// TakeHints starts the feed of a new tap connection.
func (l *Log) TakeHints() *Hints {
	return &Hints{Hints: l.Log.TakeHints(), layout: l.Layout(), events: l.events}
}

// Add takes early bytes from the tap.
func (h *Hints) Add(at wal.LSN, data []byte) error {
	h.events.announceWrite(h.layout, at, data)
	defer h.events.announceEarly()
	return h.Hints.Add(at, data)
}

// announceWrite comes before a write, and tells only of one that reaches another segment.
func (e *events) announceWrite(layout wal.Layout, at wal.LSN, data []byte) {
	if end := at + wal.LSN(len(data)); end >= layout.NextSegment(at) {
		e.growing.Fire(end)
	}
}

// announceEarly tells of new early bytes, which may be acknowledged as written at once.
func (e *events) announceEarly() {
	e.progressed.Fire()
	e.tailChanged.Fire()
}
