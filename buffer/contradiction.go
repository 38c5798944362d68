package buffer

import (
	"bytes"
	"fmt"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
)

// This file is about a held tail that was recovered or acknowledged ahead, and
// an upstream that has flushed other bytes in its place on the same timeline.

// LossPolicy is how a Feed treats such a tail that its upstream contradicts.
// The zero value counts the loss, sets the WAL aside and goes on.
type LossPolicy struct {
	// Verdict, unless Lost, is why the caller knows that no commit in the tail returned.
	Verdict Verdict
	// IsOtherServer is set for a primary that is not the one which the tail came from.
	// That it lacks early bytes does not show that they were never flushed.
	IsOtherServer bool
	// Allow, if set, may keep the tail in the log with an error. It must not use the log.
	Allow func(Loss) error
}

// SetLossPolicy comes before the first message.
func (f *Feed) SetLossPolicy(policy LossPolicy) { f.losses = &policy }

// setAside records and copies what is vouched for from a position on, so that it
// may be retracted. It needs writeMu.
func (f *Feed) setAside(at lsn, p positions) error {
	l := f.log
	l.maintainMu.Lock()
	defer l.maintainMu.Unlock()
	if l.isSetAside(at, p.vouched()) { // and a crash came before the retraction
		return nil
	}
	verdict := f.losses.Verdict
	wasFlushed := p.recoveredFlushed && at < p.recovered
	if verdict == Lost && !wasFlushed && !f.losses.IsOtherServer {
		verdict = Unflushed
	}
	loss, err := l.recordLoss(at, verdict)
	if err != nil {
		return err
	}
	if f.losses.Allow != nil {
		if err := f.losses.Allow(loss); err != nil {
			return err
		}
	}
	// From the anchor on, so that the record in which the two differ can be read whole.
	for start := l.layout.SegmentStart(min(at, p.anchor)); start < loss.To; start = l.layout.NextSegment(start) {
		if err := l.copyAside(start, loss); err != nil {
			return fmt.Errorf("cannot set aside the WAL that the upstream lacks: %w", l.failIfSync(err))
		}
	}
	past, pending := l.splitLosses()
	pending.Done = true
	return l.storeLosses(append(past, *pending))
}

// isSetAside reports that the last loss has a whole copy of some of the log's WAL.
func (l *Log) isSetAside(from, to lsn) bool {
	past, pending := l.splitLosses()
	if pending != nil || len(past) == 0 {
		return false
	}
	loss := lossOf(past[len(past)-1])
	if loss.From != from || loss.To < to {
		return false
	}
	mismatch := l.writerReader.each(from, to, func(held []byte, at lsn) error {
		file, err := l.fs.Open(loss.Directory()+"/"+l.History().SegmentFile(l.layout, at), disk.Read)
		if err != nil {
			return err
		}
		defer file.Close()
		kept := make([]byte, len(held))
		if _, err := file.ReadAt(kept, l.layout.Offset(at)); err != nil || !bytes.Equal(kept, held) {
			return errStop
		}
		return nil
	})
	return mismatch == nil
}

func (l *Log) copyAside(start lsn, loss Loss) error {
	if err := disk.MakeDirs(l.fs, loss.Directory()); err != nil {
		return err
	}
	name := l.History().SegmentFile(l.layout, start)
	return l.copySegment(loss.Directory()+"/"+name, start, min(loss.To, l.layout.NextSegment(start)), func([]byte) {})
}

// ForgetSavedLoss takes a pending loss off the record once this upstream has
// shown that it has all of that WAL. It reports whether one is still pending.
func (f *Feed) ForgetSavedLoss() (stillPending bool, err error) {
	l := f.log
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	past, pending := l.splitLosses()
	if pending == nil {
		return false, nil
	}
	if l.feed != f || f.confirmed < pending.To {
		return true, nil
	}
	l.options.Logger.Info("the upstream has the WAL that was thought lost", zap.Uint64("commits", pending.Commits))
	return false, l.storeLosses(past)
}

// setOnlyFlushed stores whether all that recovery might find beyond the mark was
// flushed by the primary. Only then does a contradiction mean that commits are lost. It needs writeMu.
func (l *Log) setOnlyFlushed(p positions, onlyFlushed bool) error {
	if p.onlyFlushed == onlyFlushed {
		return nil
	}
	return l.amendMark(func(m *format.Mark) { m.OnlyFlushed = onlyFlushed })
}
