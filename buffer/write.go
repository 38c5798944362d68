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
			if err := l.flush(writerLane); err != nil {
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
		p, at = p[len(piece):], end
	}
	return nil
}

// writeFailed stops the log, unless the cause is a full copy-on-write file
// system. Then it goes on once it can erase what got through.
func (l *Log) writeFailed(at lsn, cause error) error {
	if !disk.IsFull(cause) {
		return l.fail(cause)
	}
	return fmt.Errorf("the disk is full, so WAL at %s cannot be stored or acknowledged: %w", at, cause)
}

// ready returns the positions, once nothing but the log lies in its files.
func (l *Log) ready() (positions, error) {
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
	err := l.checker.each(at, at+lsn(len(p)), func(held []byte, from lsn) error {
		offered := p[from-at:][:len(held)]
		if bytes.Equal(held, offered) {
			same += lsn(len(held))
			return nil
		}
		for i := 0; held[i] == offered[i]; i++ {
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
		size := int64(min(l.dirty, l.layout.NextSegment(at)) - at)
		if err := l.writeZeros(iostat.Writer, s.writer, l.layout.Offset(at), l.layout.Offset(at)+size); err != nil {
			return l.writeFailed(at, err)
		}
		if err := l.syncFile(iostat.Writer, s.writer); err != nil {
			return err
		}
	}
	l.dirty = from
	return nil
}

// settle makes everything received durable and brings the mark up to it.
func (l *Log) settle() error {
	if err := l.flush(writerLane); err != nil {
		return err
	}
	return l.advanceMark()
}
