package buffer

import (
	"errors"
	"io/fs"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// recover builds the log's state from the stored mark and the files beyond it.
// It reads only the unsealed segments, however long the log is, and changes
// nothing until it has found them sound.
func (l *Log) recover() error {
	m := l.stored
	history, err := l.catalog.history(l.fs, m.Timeline)
	if err != nil {
		return err
	}
	l.history, l.sums = history, blockSums{start: m.Sealed, end: m.Sealed}
	reader := &source{log: l, who: iostat.Recovery}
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
		return disk.Damaged(l.fs, l.partialPath(end), "its WAL ends at %s, before the %s that a handover released", end, m.Released)
	}
	if err := l.tidy(end); err != nil {
		return err
	}
	if err := l.secureTail(reader, end); err != nil {
		return err
	}
	l.pos.restart(m, end)
	l.pos.recovered = vouched
	l.options.Logger.Info("recovered the log", zap.Uint32("timeline", m.Timeline), zap.Stringer("oldest_lsn", m.Oldest),
		zap.Stringer("confirmed_lsn", m.LSN), zap.Stringer("received_lsn", end))
	return l.resumeAt(reader, end)
}

// verifyUnsealed checks the bytes for which the mark holds the only checksum.
func (l *Log) verifyUnsealed(reader *source) error {
	m := l.stored
	err := reader.each(m.Sealed, m.LSN, func(p []byte, _ lsn) error {
		l.addSum(p)
		return nil
	})
	if err != nil || l.sums.total() == m.Sum {
		return err
	}
	name := reader.name
	if name == "" {
		name = markName
	}
	return disk.Damaged(l.fs, name, "the WAL from %s to %s fails the checksum in the mark", m.Sealed, m.LSN)
}

// findEnd returns the end of the valid records that follow the mark. They may
// hold acknowledged commits, so they are kept until something disproves them.
// The bytes up to trusted are known to have been flushed.
func (l *Log) findEnd(reader *source, trusted lsn) (lsn, error) {
	m := l.stored
	scanner := wal.NewScanner(l.layout, m.Timeline, m.Anchor)
	end := m.LSN
	// A log opens with the rest of a record, which no checksum covers. Nothing
	// beyond the mark is acknowledged until it has passed that.
	if m.Anchor > m.LSN || (m.Opening && trusted == m.LSN) {
		return end, nil
	}
	var stopped error
	visit := func(record *wal.Record) bool {
		// Nothing shows whether the filler after a switch reached the disk. No
		// commit beyond it was acknowledged: the mark would have got there first.
		if scanner.End() > max(record.End, trusted) {
			end, stopped = max(end, record.End, min(trusted, scanner.End())), wal.ErrEnd
			return false
		}
		end = max(end, scanner.End())
		return true
	}
	for stopped == nil {
		at := scanner.Pos()
		if at >= m.LSN {
			if exists, err := l.hasPartial(at); err != nil || !exists {
				return end, err
			}
		}
		err := reader.each(at, l.layout.NextSegment(at), func(p []byte, _ lsn) error {
			if invalid := scanner.Feed(p, visit); invalid != nil {
				stopped = invalid
			}
			if stopped != nil {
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
	file, err := l.fs.Open(l.partialPath(at), disk.Read)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	file.Close()
	return true, l.checkSize(l.partialPath(at))
}

// secureTail makes the recovered tail durable, and erases the rest of its last
// segment: stale records there could otherwise join up with new ones. The tail
// is written again because, after a failed flush, the page cache can hold bytes
// that are marked clean and were never stored.
func (l *Log) secureTail(reader *source, end lsn) error {
	for at := l.stored.LSN; l.layout.SegmentStart(at) <= end; at = l.layout.NextSegment(at) {
		if exists, err := l.hasPartial(at); err != nil {
			return err
		} else if !exists && l.layout.Offset(at) == 0 {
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

func (l *Log) secureSegment(reader *source, from, to lsn) error {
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
	if err := l.writeZeros(iostat.Recovery, file, int64(to-l.layout.SegmentStart(from)), l.layout.SegmentSize); err != nil {
		return err
	}
	return l.syncFile(iostat.Recovery, file)
}

// resumeAt readies the writer and the survey to go on from the stored mark, and
// loads its segment into the ring, since clients reconnect at a segment's start.
func (l *Log) resumeAt(reader *source, end lsn) error {
	m := l.stored
	l.dirty, l.pruned = end, m.Oldest
	l.survey.scanner = wal.NewScanner(l.layout, m.Timeline, m.Anchor)
	err := reader.each(m.Anchor, m.LSN, func(p []byte, at lsn) error {
		_ = l.scanPast(&l.survey.scanner, p, at, nil) // the survey reported it the first time
		return nil
	})
	if err != nil {
		return err
	}
	signal(l.wantTend)
	from := max(l.layout.SegmentStart(m.LSN), end-min(end, lsn(l.options.Memory)))
	// The ring would answer for a block as soon as it held the one before.
	block, scratch := blockSize(l.layout), blockPool.Get().(*[64 << 10]byte)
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
