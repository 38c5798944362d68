package buffer

import (
	"errors"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// recover builds the log's state from the stored mark and the files beyond it.
// It reads only the unsealed segments, however long the log is, and changes
// nothing until it has found them sound.
func (l *Log) recover() error {
	m := l.stored
	history, err := l.catalog.History(l.fs, m.Timeline)
	if err != nil {
		return err
	}
	l.history = history
	l.sums = format.SumsFrom(m.Sealed)
	reader := &blockReader{log: l, who: iostat.Recovery}
	defer reader.close()
	if err := l.verifyUnsealed(reader); err != nil {
		return err
	}
	// What is kept only because it was released cannot have been acknowledged.
	vouched, err := l.findEnd(reader, m.LSN)
	end := vouched
	if err == nil && m.Released > m.LSN {
		end, err = l.findEnd(reader, m.Released)
	}
	if err != nil {
		return err
	}
	if end < m.Released {
		return format.ShortOfRelease(l.fs, l.partialPath(end), end, m.Released)
	}
	if err := l.cleanUp(end); err != nil {
		return err
	}
	if err := l.secureTail(reader, end); err != nil {
		return err
	}
	l.pos.restart(m, l.history, end)
	l.pos.recovered = vouched
	l.options.Logger.Info("recovered the log",
		zap.Uint32("timeline", m.Timeline), zap.Stringer("oldest_lsn", m.Oldest),
		zap.Stringer("confirmed_lsn", m.LSN), zap.Stringer("received_lsn", end))
	return l.resumeAt(reader, end)
}

// verifyUnsealed checks the bytes for which the mark holds the only checksum.
func (l *Log) verifyUnsealed(reader *blockReader) error {
	m := l.stored
	err := reader.each(m.Sealed, m.LSN, func(p []byte, _ lsn) error {
		l.addSum(p)
		return nil
	})
	if err != nil || l.sums.Total() == m.Sum {
		return err
	}
	name := reader.path
	if name == "" {
		name = format.MarkName
	}
	return disk.Damaged(l.fs, name, "the WAL from %s to %s fails the checksum in the mark", m.Sealed, m.LSN)
}

// findEnd returns the end of the valid records that follow the mark. They may
// hold acknowledged commits, so they are kept until something disproves them.
// The bytes up to trusted are known to have been flushed.
//
// The mark may lie within a record, so the scan starts at its anchor. It goes a
// segment at a time, and stops at a missing file, at the first invalid byte,
// which is a torn write or the log's end, or at filler that may not have been
// flushed. The result is never below the mark. Only a failure to read is an error.
func (l *Log) findEnd(reader *blockReader, trusted lsn) (lsn, error) {
	m := l.stored
	scanner := wal.NewScanner(l.layout, m.Timeline, m.Anchor)
	end := m.LSN
	// A log opens with the rest of a record, which no checksum covers. Nothing
	// beyond the mark is acknowledged until it has passed that.
	if m.Anchor > m.LSN || (m.Opening && trusted == m.LSN) {
		return end, nil
	}
	stopped := false
	visit := func(record *wal.Record) bool {
		// The scanner's End passes the record's only by the filler after a switch.
		// Nothing shows whether that reached the disk, so it counts up to trusted. No
		// commit beyond it was acknowledged: the mark would have got there first.
		if scanner.End() > max(record.End, trusted) {
			end = max(end, record.End, min(trusted, scanner.End()))
			stopped = true
			return false
		}
		end = max(end, scanner.End())
		return true
	}
	for !stopped {
		at := scanner.Pos()
		if at >= m.LSN {
			if exists, err := l.hasPartial(at); err != nil || !exists {
				return end, err
			}
		}
		err := reader.each(at, l.layout.NextSegment(at), func(p []byte, _ lsn) error {
			if invalid := scanner.Feed(p, visit); invalid != nil {
				stopped = true
			}
			if stopped {
				return errStop
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStop) {
			return 0, err
		}
	}
	return end, nil
}

// hasPartial reports whether the segment at a position has a file, which must then be whole.
func (l *Log) hasPartial(at lsn) (bool, error) {
	exists, err := disk.Exists(l.fs, l.partialPath(at))
	if err != nil || !exists {
		return false, err
	}
	return true, format.CheckSize(l.fs, l.layout, l.partialPath(at))
}

// secureTail makes the recovered tail durable, and erases the rest of its last
// segment: stale records there could otherwise join up with new ones. The tail
// is written again because, after a failed flush, the page cache can hold bytes
// that are marked clean and were never stored.
func (l *Log) secureTail(reader *blockReader, end lsn) error {
	for at := l.stored.LSN; l.layout.SegmentStart(at) <= end; at = l.layout.NextSegment(at) {
		exists, err := l.hasPartial(at)
		if err != nil {
			return err
		}
		if !exists && l.layout.Offset(at) == 0 {
			break
		}
		if err := l.secureSegment(reader, at, min(end, l.layout.NextSegment(at))); err != nil {
			return err
		}
		l.prepared = l.layout.NextSegment(at)
	}
	l.prepared = max(l.prepared, l.layout.SegmentStart(end))
	return nil
}

// secureSegment writes from..to again, zeroes the rest of their segment, and flushes it.
func (l *Log) secureSegment(reader *blockReader, from, to lsn) error {
	file, err := disk.OpenRequired(l.fs, l.partialPath(from), disk.Write)
	if err != nil {
		return err
	}
	defer file.Close()
	err = reader.each(from, to, func(p []byte, at lsn) error {
		return l.writeFile(iostat.Recovery, file, p, l.layout.Offset(at))
	})
	if err != nil {
		return err
	}
	used := int64(to - l.layout.SegmentStart(from))
	if err := l.writeZeros(iostat.Recovery, file, used, l.layout.SegmentSize); err != nil {
		return err
	}
	return l.syncFile(iostat.Recovery, file)
}

// resumeAt readies the writer and the checksummer to go on from the stored mark.
func (l *Log) resumeAt(reader *blockReader, end lsn) error {
	m := l.stored
	l.dirty = end
	l.pruned = m.Oldest
	l.checksummer.scanner = wal.NewScanner(l.layout, m.Timeline, m.Anchor)
	err := reader.each(m.Anchor, m.LSN, func(p []byte, at lsn) error {
		_ = l.scanPast(&l.checksummer.scanner, p, at, nil) // the checksummer reported it the first time
		return nil
	})
	if err != nil {
		return err
	}
	signal(l.wantMaintenance)
	return l.loadRing(reader, end)
}

// loadRing starts at the mark's segment, since clients reconnect at a segment's start.
func (l *Log) loadRing(reader *blockReader, end lsn) error {
	from := max(l.layout.SegmentStart(l.stored.LSN), end-min(end, lsn(l.options.Memory)))
	// This bypasses the ring, which would answer for a block as soon as it had the one before.
	block := format.BlockSize(l.layout)
	scratch := blockPool.Get().(*[format.MaxBlockSize]byte)
	defer blockPool.Put(scratch)
	for at := from - from%block; at < end; at += block {
		p := scratch[:min(block, end-at)]
		if err := reader.readBlock(p, at); err != nil {
			return err
		}
		if err := l.ring.write(p, at); err != nil {
			return err
		}
	}
	return nil
}
