package buffer

import (
	"bytes"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
)

// Everything in this file needs writeMu.

// extend adds p at the log's end, which is at.
func (l *Log) extend(p []byte, at lsn) error {
	for len(p) > 0 {
		s, err := l.segmentAt(at)
		if err != nil {
			return err
		}
		piece := p[:min(lsn(len(p)), l.layout.NextSegment(at)-at)]
		// No checksum covers a record that a crashed primary abandoned, so recovery
		// could not tell if it were torn. It is flushed before the page that says so.
		before := l.layout.FindOverwrite(piece, at)
		if before == 0 {
			if err := l.flushLane(writerLane); err != nil {
				return err
			}
		}
		piece = piece[:max(1, before)]
		end := at + lsn(len(piece))
		l.dirty = max(l.dirty, end)
		if err := l.writeFile(iostat.Writer, s.writer, piece, l.layout.Offset(at)); err != nil {
			return l.writeFailed(at, err)
		}
		if err := l.ring.write(piece, at); err != nil {
			return l.fail(err)
		}
		l.update(func(p *positions) { p.received = end })
		p = p[len(piece):]
		at = end
	}
	return nil
}

// appendEarly checks early bytes against the log and appends the rest.
func (l *Log) appendEarly(p positions, data []byte, at lsn) error {
	end := at + lsn(len(data))
	window := Window(l.options.Memory)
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
	if p.Fenced() {
		return errors.New("the log is fenced and takes no early WAL")
	}
	if err := l.setOnlyFlushed(p, false); err != nil {
		return err
	}
	return l.extend(data[same-at:], same)
}

// writeFailed stops the log, unless the cause is a full copy-on-write file
// system. Then it goes on once it can erase what got through.
func (l *Log) writeFailed(at lsn, cause error) error {
	if !disk.IsFull(cause) {
		return l.fail(cause)
	}
	return fmt.Errorf("the disk is full, so WAL at %s cannot be stored or acknowledged: %w", at, cause)
}

// eraseDirty begins every write. It erases what a failed one left beyond the
// log's end, and returns the positions.
func (l *Log) eraseDirty() (positions, error) {
	p, err := l.positions()
	if err == nil && l.dirty > p.received {
		err = l.erase(p.received)
	}
	return p, err
}

// firstDifference compares p with the log at a position, and returns where they
// first differ, or the end of p.
func (l *Log) firstDifference(p []byte, at lsn) (lsn, error) {
	same := at
	err := l.writerReader.each(at, at+lsn(len(p)), func(own []byte, from lsn) error {
		offered := p[from-at:][:len(own)]
		if bytes.Equal(own, offered) {
			same += lsn(len(own))
			return nil
		}
		for i := 0; own[i] == offered[i]; i++ {
			same++
		}
		return errStop
	})
	if errors.Is(err, errStop) {
		err = nil
	}
	if err != nil && at < l.State().Oldest { // a lagging tap's position was pruned meanwhile
		return same, ErrRemoved
	}
	return same, l.noteDamage(err)
}

// retract drops the held tail from a position on, and returns once its erasure
// is durable. Until then, a crash could leave new bytes followed by old ones
// that pass for their continuation.
func (l *Log) retract(at lsn, why string) error {
	l.mu.Lock()
	dropped := l.pos.received - at
	l.pos.retract(at)
	if l.trust != nil {
		l.trust.firstNew = 0
	}
	l.cutReaders(at)
	l.mu.Unlock()
	l.options.Logger.Warn("retracting held WAL that the upstream never confirmed",
		zap.Stringer("from", at), zap.Uint64("bytes", uint64(dropped)), zap.String("reason", why))
	return l.erase(at)
}

// erase durably zeroes all that was written from a position on.
func (l *Log) erase(from lsn) error {
	for at := from; at < l.dirty; at = l.layout.NextSegment(at) {
		s, err := l.segmentAt(at)
		if err != nil {
			return err
		}
		offset := l.layout.Offset(at)
		size := int64(min(l.dirty, l.layout.NextSegment(at)) - at)
		if err := l.writeZeros(iostat.Writer, s.writer, offset, offset+size); err != nil {
			return l.writeFailed(at, err)
		}
		if err := l.syncFile(iostat.Writer, s.writer); err != nil {
			return err
		}
	}
	l.dirty = from
	return nil
}

// flushAndMark makes everything received durable and brings the mark up to it.
func (l *Log) flushAndMark() error {
	if err := l.flushLane(writerLane); err != nil {
		return err
	}
	return l.advanceMark()
}
