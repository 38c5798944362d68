package buffer

import (
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/wal"
)

// SawTimeline durably notes that an upstream is on a timeline that descends
// from the log's. Upstreams on older ones are deposed from then on, and a fence
// against those lifts.
func (l *Log) SawTimeline(timeline uint32) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	p, err := l.positions()
	if err != nil || timeline <= p.NewestTimeline {
		return err
	}
	l.setFeed(nil)
	return l.amendStanding(func(s *Standing) { s.SawTimeline(timeline) })
}

// Amend durably changes the log's standing, for any step but a fence or a fork.
func (l *Log) Amend(change func(*Standing)) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	p, err := l.positions()
	changed := p.Standing
	change(&changed)
	if err != nil || changed == p.Standing {
		return err
	}
	return l.amendStanding(change)
}

// amendStanding needs writeMu. A release ends with its fence.
func (l *Log) amendStanding(change func(*Standing)) error {
	return l.amendMark(func(m *format.Mark) {
		change(&m.Standing)
		if !m.Fenced() {
			m.Released = 0
		}
	})
}

// Fence durably stops acknowledgement to upstreams up to a timeline, or up to
// the newest seen if that is higher. Afterwards the held tail is durable and
// ends with a valid record.
func (l *Log) Fence(timeline uint32) error { return l.FenceUnder(timeline, 0) }

// FenceUnder is Fence with a promise. The caller has asked Standing.CheckFence.
func (l *Log) FenceUnder(timeline uint32, promise Ballot) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.setFeed(nil)
	if err := l.trimTail(); err != nil {
		return err
	}
	if err := l.flushLane(writerLane); err != nil {
		return err
	}
	return l.amendStanding(func(s *Standing) { s.Fence(timeline, promise) })
}

// trimTail retracts held bytes that are not whole, valid records. Until now
// the upstream would have exposed them, so nothing has checked them here. Even a
// recovered tail ends mid-record if it was retracted and the disk then filled.
func (l *Log) trimTail() error {
	l.maintainMu.Lock() // keeps the anchor's file
	defer l.maintainMu.Unlock()
	p, err := l.eraseDirty()
	keep := max(p.confirmed, p.released)
	if err != nil || keep >= p.received {
		return err
	}
	scanner := wal.NewScanner(l.layout, l.History().Timeline, p.anchor)
	var invalid error
	err = l.writerReader.each(scanner.Pos(), p.received, func(piece []byte, _ lsn) error {
		invalid = scanner.Feed(piece, nil)
		if invalid != nil {
			return errStop
		}
		return nil
	})
	if err != nil && invalid == nil {
		return l.noteDamage(err)
	}
	if invalid != nil { // whatever the scan says, these may have been acknowledged
		keep = max(keep, p.vouched())
	}
	keep = max(keep, scanner.End())
	if keep >= p.received {
		return nil
	}
	l.setFeed(nil)
	return l.retract(keep, "it is not a whole, valid record")
}

// Release durably records that the held tail of a fenced log may have left it,
// and returns its end. Only a Reader that is allowed to sees it.
func (l *Log) Release() (pglogrepl.LSN, error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if !l.State().Fenced {
		return 0, errors.New("the held tail can be released only behind a fence")
	}
	if err := l.trimTail(); err != nil { // a Feed may have failed midway since the fence
		return 0, err
	}
	if err := l.flushLane(writerLane); err != nil {
		return 0, err
	}
	p, err := l.positions()
	if err != nil || p.received == p.confirmed {
		return p.received, err
	}
	return p.received, l.amendMark(func(m *format.Mark) { m.Released = p.received })
}

// Unfence lifts the fence and abandons its ballot. A Feed must first have confirmed any released bytes,
// unless force retracts them. Force also forgets timelines that were seen and
// not followed.
func (l *Log) Unfence(force bool) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	p, err := l.eraseDirty()
	if err != nil {
		return err
	}
	unproven := p.released > p.confirmed
	if unproven && !force {
		return fmt.Errorf("the upstream has not confirmed the WAL that a handover released, from %s to %s",
			p.confirmed, p.released)
	}
	l.setFeed(nil)
	timeline := l.History().Timeline
	err = l.amendStanding(func(s *Standing) {
		s.Resume()
		if force {
			s.NewestTimeline = timeline
		}
	})
	// What is vouched for stays even so: it may hold acknowledged commits.
	if err == nil && unproven && p.vouched() < p.received {
		err = l.retract(p.vouched(), "the fence was lifted by force")
	}
	return err
}
