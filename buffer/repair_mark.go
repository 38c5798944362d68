package buffer

import (
	"fmt"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// readMark returns the stored mark or, with the damage, one that has only a timeline.
func (r *repair) readMark() (m mark, damage, err error) {
	if damage, err = damageIn(disk.ReadRecord(r.fs, markName, &m)); err != nil {
		return m, nil, err
	}
	if impossible := checkStored(r.layout, m); damage == nil && impossible != nil {
		damage = disk.Damaged(r.fs, markName, "%v", impossible)
	}
	if damage != nil {
		m = mark{}
	}
	files, err := listSegments(r.fs, r.layout)
	if err != nil {
		return m, nil, err
	}
	newest := m.Timeline
	for _, file := range files {
		newest = max(newest, file.timeline)
		if damage == nil && file.timeline > m.Timeline && r.wasSealed(file) {
			damage = disk.Damaged(r.fs, markName, "it is on timeline %d, behind the complete segment %s", m.Timeline, file.name)
		}
	}
	if damage == nil {
		return m, nil, nil
	}
	if newest == 0 {
		r.Report(damage, "There is no segment to rebuild it from, so the whole log is set aside.")
		return m, nil, errNothingLeft
	}
	return mark{Timeline: newest, NewestTimeline: max(newest, m.NewestTimeline)}, damage, nil
}

// wasSealed tells a complete segment of this log from a copy that was put here.
func (r *repair) wasSealed(file segmentFile) bool {
	if file.partial {
		return false
	}
	_, err := readSums(r.fs, r.layout, file.name)
	return err == nil
}

// mendLog checks the segments, and stores a mark that fits them. lost is the mark's own damage.
func (r *repair) mendLog(stored mark, lost error) error {
	files, err := r.currentFiles()
	if err != nil {
		return err
	}
	m := stored
	if lost != nil && len(files) == 0 {
		r.Report(lost, "There is no segment to rebuild it from, so the whole log is set aside.")
		return errNothingLeft
	} else if lost != nil {
		m.Oldest, m.Sealed = files[0].start, files[0].start
	}
	sealed := m.Sealed
	for i, file := range files {
		followed := lost != nil && !file.partial && i+1 < len(files) && !files[i+1].partial
		if followed || r.wasSealed(file) {
			sealed = max(sealed, r.layout.NextSegment(file.start))
		}
	}
	if lost == nil && sealed > m.LSN {
		lost = disk.Damaged(r.fs, markName, "it is at %s, behind the complete segments, which end at %s", m.LSN, sealed)
		m.Oldest = max(m.Oldest, files[0].start)
	}
	if err := r.mendUnsealed(files, sealed); err != nil {
		return err
	}
	if err := r.checkSealed(m.Oldest, sealed); err != nil {
		return err
	}
	if m, err = r.fitMark(m, sealed, lost); err != nil || m == stored {
		return err
	}
	return r.replace(markName, func() error { return createMark(r.fs, m) })
}

func (r *repair) fitMark(m mark, sealed lsn, lost error) (mark, error) {
	if lost != nil {
		m, end, err := r.rewind(m, sealed, ^lsn(0))
		r.Report(lost, fmt.Sprintf("Rebuilt it at %s. The WAL from there to %s is held until the upstream confirms it again. "+
			"A fence may have been lost: if a handover was under way, repeat it before the old primary can reach this proxy.", m.LSN, end))
		if m.Released > end {
			m.Released = 0
		}
		return m, err
	}
	sum, err := r.sumOf(m.Sealed, m.LSN)
	damage, err := damageIn(err)
	if err != nil {
		return m, err
	}
	if damage != nil || sum != m.Sum {
		was, end := m.LSN, lsn(0)
		if m, end, err = r.rewind(m, sealed, was); err != nil {
			return m, err
		}
		outcome := fmt.Sprintf("Moved the mark back from %s to %s.", was, m.LSN)
		if end < was {
			outcome += fmt.Sprintf(" The WAL from %s on must come from the upstream again; if that is gone, so are the commits in it.", end)
		}
		if damage == nil {
			damage = disk.Damaged(r.fs, r.pathAt(min(end, was-1)), "it fails the checksum in the mark")
		}
		r.Report(damage, outcome)
		// Even if its page headers are too damaged to show that it holds WAL.
		if err := r.Aside.Copy(r.pathAt(min(end, was-1))); err != nil {
			return m, err
		}
	}
	if r.isUnserved(m.Anchor) { // recovery reads from there
		m.Anchor = sealed
	}
	return r.fitReleased(m)
}

// rewind puts the mark at the start of the last segment that valid records
// reach, but not past limit, and returns where they end. That confirms nothing
// new: PostgreSQL flushes a segment before it writes to the next.
func (r *repair) rewind(m mark, sealed, limit lsn) (mark, lsn, error) {
	m.Sealed, m.LSN = sealed, sealed
	end, err := r.scan(r.anchorAt(sealed, m.Oldest), func(record *wal.Record) bool {
		m.LSN = max(m.LSN, r.layout.SegmentStart(min(record.End-1, limit)))
		return true
	})
	if err != nil {
		return m, 0, err
	}
	m.Anchor = r.anchorAt(m.LSN, m.Oldest)
	m.Sum, err = r.sumOf(m.Sealed, m.LSN)
	return m, max(end, m.LSN), err
}

// fitReleased gives up released WAL that is no longer here. The fence stays.
func (r *repair) fitReleased(m mark) (mark, error) {
	end, err := r.scan(m.Anchor, nil)
	if end = max(end, m.LSN); err != nil || m.Released <= end {
		return m, err
	}
	r.Report(disk.Damaged(r.fs, r.pathAt(end), "its WAL ends at %s, before the %s that a handover released", end, m.Released),
		"The fence stays. The standby that got the rest must be promoted or rebuilt: `walproxy resume` cannot check it any more.")
	m.Released = end
	return m, nil
}

// sumOf returns the mark's checksum for a range that starts with a segment.
func (r *repair) sumOf(from, to lsn) (uint32, error) {
	sums, err := r.sumBlocks(from, to)
	return sums.total(), err
}
