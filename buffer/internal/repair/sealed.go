package repair

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

type stretch struct{ from, to lsn }

// checkSealed reads every complete segment. A damaged one stays where it is,
// since readers check each block and the others are still worth serving.
func (r *repair) checkSealed(oldest, sealed lsn) error {
	files, err := r.currentFiles()
	if err != nil {
		return err
	}
	for at := oldest; at < sealed; {
		next := r.layout.NextSegment(at)
		for len(files) > 0 && files[0].Start < at {
			files = files[1:]
		}
		if len(files) > 0 && files[0].Start == at {
			err = r.checkSegment(at, oldest)
		} else {
			next = sealed
			if len(files) > 0 {
				next = min(sealed, files[0].Start)
			}
			r.giveUpMissing(stretch{at, next})
		}
		if err != nil {
			return err
		}
		at = next
	}
	return nil
}

func (r *repair) giveUpMissing(gap stretch) {
	reason := "the file is missing"
	if more := int64(gap.to-gap.from)/r.layout.SegmentSize - 1; more > 0 {
		reason += fmt.Sprintf(", as are the next %d", more)
	}
	r.giveUp(disk.Damaged(r.fs, r.pathAt(gap.from), "%s", reason), gap)
}

// checkSegment compares each block of a sealed segment with its sum.
func (r *repair) checkSegment(start, oldest lsn) error {
	path := r.pathAt(start)
	sums, err := format.ReadSums(r.fs, r.layout, r.history.SegmentFile(r.layout, start))
	if disk.IsDamage(err) {
		return r.rebuildSums(err, start, oldest)
	}
	if err != nil {
		return err
	}
	file, err := r.fs.Open(path, disk.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	var bad []stretch
	reason := "it fails its checksums"
	block := format.BlockSize(r.layout)
	p := make([]byte, block)
	for i, sum := range sums {
		at := start + lsn(i)*block
		switch _, err := file.ReadAt(p, r.layout.Offset(at)); {
		case errors.Is(err, io.EOF):
			reason = "it is truncated"
		case errors.Is(err, syscall.EIO):
			reason = "the disk cannot read it"
		case err != nil:
			return err
		case disk.Checksum(0, p) == sum:
			continue
		}
		if last := len(bad) - 1; last >= 0 && bad[last].to == at {
			bad[last].to += block
		} else {
			bad = append(bad, stretch{at, at + block})
		}
	}
	if bad != nil {
		r.giveUp(disk.Damaged(r.fs, path, "%s", reason), bad...)
	}
	return nil
}

// rebuildSums trusts a segment only if every record in it verifies, the two that cross its ends included.
func (r *repair) rebuildSums(damage error, start, oldest lsn) error {
	next := r.layout.NextSegment(start)
	end, err := r.scan(r.anchorAt(start, oldest), func(record *wal.Record) bool { return record.End < next })
	if err != nil {
		return err
	}
	sums, err := r.sumBlocks(start, next)
	short, err := damageIn(err)
	if err != nil {
		return err
	}
	if end < next || short != nil {
		path := r.fs.Path(r.pathAt(start))
		damage = fmt.Errorf("%w, and the records of %s verify only up to %s", damage, path, max(end, start))
		r.giveUp(damage, stretch{start, next})
		return nil
	}
	r.Report(damage, "Rebuilt it from the segment, whose records verify.")
	name := r.history.SegmentFile(r.layout, start)
	return r.replace(format.SumsPath(name), func() error { return format.WriteSums(r.fs, name, sums.List) })
}

// giveUp reports sealed WAL that only a copy from elsewhere can mend.
func (r *repair) giveUp(damage error, bad ...stretch) {
	r.unserved = append(r.unserved, bad...)
	ranges := make([]string, len(bad))
	for i, s := range bad {
		ranges[i] = fmt.Sprintf("from %s to %s", s.from, s.to)
	}
	r.Report(damage, fmt.Sprintf("The WAL %s cannot be served. Put a good copy of the segment in its place, "+
		"from a server's pg_wal or the archive, and repeat the repair to check it.", strings.Join(ranges, " and ")))
}

// isUnserved reports whether any sealed WAL from a position on is damaged.
func (r *repair) isUnserved(from lsn) bool {
	return len(r.unserved) > 0 && r.unserved[len(r.unserved)-1].to > from
}
