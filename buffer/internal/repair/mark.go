package repair

import (
	"fmt"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// readMark returns the stored mark or, with the damage, one that has only a timeline.
func (r *repair) readMark() (m format.Mark, damage, err error) {
	damage, err = damageIn(disk.ReadRecord(r.fs, format.MarkName, &m))
	if err != nil {
		return m, nil, err
	}
	if impossible := m.Check(r.layout); damage == nil && impossible != nil {
		damage = disk.Damaged(r.fs, format.MarkName, "%v", impossible)
	}
	if damage != nil {
		m = format.Mark{}
	}
	files, err := format.ListSegments(r.fs, r.layout)
	if err != nil {
		return m, nil, err
	}
	newest := m.Timeline
	for _, file := range files {
		newest = max(newest, file.Timeline)
		if damage == nil && file.Timeline > m.Timeline && r.wasSealed(file) {
			damage = disk.Damaged(r.fs, format.MarkName, "it is on timeline %d, behind the complete segment %s",
				m.Timeline, file.Name)
		}
	}
	if damage == nil {
		return m, nil, nil
	}
	if newest == 0 {
		return m, nil, r.noSegmentLeft(damage)
	}
	standing := ballot.Standing{NewestTimeline: max(newest, m.NewestTimeline), Learning: r.Learner}
	return format.Mark{Timeline: newest, Standing: standing}, damage, nil
}

func (r *repair) noSegmentLeft(damage error) error {
	r.Report(damage, "There is no segment to rebuild it from, so the whole log is set aside.")
	return ErrNothingLeft
}

// wasSealed tells a complete segment of this log from a copy that was put here.
func (r *repair) wasSealed(file format.SegmentFile) bool {
	if file.Partial {
		return false
	}
	_, err := format.ReadSums(r.fs, r.layout, file.Name)
	return err == nil
}

// mendLog checks the segments, and stores a mark that fits them. lost is the mark's own damage.
func (r *repair) mendLog(stored format.Mark, lost error) error {
	files, err := r.currentFiles()
	if err != nil {
		return err
	}
	m := stored
	if lost != nil {
		if len(files) == 0 {
			return r.noSegmentLeft(lost)
		}
		m.Oldest = files[0].Start
		m.Sealed = files[0].Start
	}
	sealed := m.Sealed
	for i, file := range files {
		// With no mark, a complete segment counts as sealed even without sums, if another follows it.
		followed := lost != nil && !file.Partial && i+1 < len(files) && !files[i+1].Partial
		if followed || r.wasSealed(file) {
			sealed = max(sealed, r.layout.NextSegment(file.Start))
		}
	}
	if lost == nil && sealed > m.LSN {
		lost = disk.Damaged(r.fs, format.MarkName, "it is at %s, behind the complete segments, which end at %s",
			m.LSN, sealed)
		m.Learning = r.Learner
		m.Oldest = max(m.Oldest, files[0].Start)
	}
	if err := r.mendUnsealed(files, sealed); err != nil {
		return err
	}
	if err := r.checkSealed(m.Oldest, sealed); err != nil {
		return err
	}
	if lost != nil {
		m, err = r.rebuildMark(m, sealed, lost)
	} else {
		m, err = r.fitMark(m, sealed)
	}
	if err != nil || m == stored {
		return err
	}
	return r.replace(format.MarkName, func() error { return m.Create(r.fs) })
}

// rebuildMark makes a mark from the segments alone.
func (r *repair) rebuildMark(m format.Mark, sealed lsn, lost error) (format.Mark, error) {
	const noLimit = ^lsn(0)
	m, end, err := r.rewind(m, sealed, noLimit)
	r.Report(lost, fmt.Sprintf("Rebuilt it at %s. "+
		"The WAL from there to %s is held until the upstream confirms it again. A fence may have been lost: "+
		"if a handover was under way, repeat it before the old primary can reach this proxy.", m.LSN, end))
	if m.Released > end {
		m.Released = 0
	}
	return m, err
}

// fitMark takes out of a sound mark whatever the segments no longer bear out.
func (r *repair) fitMark(m format.Mark, sealed lsn) (format.Mark, error) {
	sum, err := r.sumOf(m.Sealed, m.LSN)
	damage, err := damageIn(err)
	if err != nil {
		return m, err
	}
	if damage != nil || sum != m.Sum {
		m, err = r.moveMarkBack(m, sealed, damage)
		if err != nil {
			return m, err
		}
	}
	if r.isUnserved(m.Anchor) { // recovery reads from there
		m.Anchor = sealed
	}
	return r.fitReleased(m)
}

// moveMarkBack is for unsealed WAL that fails the mark's checksum. damage is set if it could not even be read.
func (r *repair) moveMarkBack(m format.Mark, sealed lsn, damage error) (format.Mark, error) {
	was := m.LSN
	m, end, err := r.rewind(m, sealed, was)
	if err != nil {
		return m, err
	}
	outcome := fmt.Sprintf("Moved the mark back from %s to %s.", was, m.LSN)
	if end < was {
		outcome += fmt.Sprintf(" The WAL from %s on must come from the upstream again; "+
			"if that is gone, so are the commits in it.", end)
	}
	suspect := min(end, was-1)
	if damage == nil {
		damage = disk.Damaged(r.fs, r.pathAt(suspect), "it fails the checksum in the mark")
	}
	r.Report(damage, outcome)
	// Even if its page headers are too damaged to show that it has WAL.
	return m, r.Aside.Copy(r.pathAt(suspect))
}

// rewind puts the mark at the start of the last segment that valid records
// reach, but not past limit, and returns where they end. That confirms nothing
// new: PostgreSQL flushes a segment before it writes to the next.
func (r *repair) rewind(m format.Mark, sealed, limit lsn) (format.Mark, lsn, error) {
	m.Sealed = sealed
	m.LSN = sealed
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
func (r *repair) fitReleased(m format.Mark) (format.Mark, error) {
	end, err := r.scan(m.Anchor, nil)
	end = max(end, m.LSN)
	if err != nil || m.Released <= end {
		return m, err
	}
	r.Report(format.ShortOfRelease(r.fs, r.pathAt(end), end, m.Released),
		"The fence stays. The standby that got the rest must be promoted or rebuilt: "+
			"`walproxy resume` cannot check it any more.")
	m.Released = end
	return m, nil
}

// sumOf returns the mark's checksum for a range that starts with a segment.
func (r *repair) sumOf(from, to lsn) (uint32, error) {
	sums, err := r.sumBlocks(from, to)
	return sums.Total(), err
}
