package buffer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

type stretch struct{ from, to lsn }

// currentFiles lists the segments of the current history, in order.
func (r *repair) currentFiles() ([]segmentFile, error) {
	files, err := listSegments(r.fs, r.layout)
	files = slices.DeleteFunc(files, func(file segmentFile) bool { return file.name != r.history.SegmentFile(r.layout, file.start) })
	slices.SortStableFunc(files, func(a, b segmentFile) int { return cmp.Compare(a.start, b.start) })
	return files, err
}

// pathAt names the file that readers would open for a position.
func (r *repair) pathAt(at lsn) string {
	path := walDir + "/" + r.history.SegmentFile(r.layout, at)
	if partial, _ := r.exists(path + wal.PartialSuffix); partial { // an error comes again when it is read
		return path + wal.PartialSuffix
	}
	return path
}

// mendUnsealed gives the files from sealed on the names and sizes that recovery expects.
func (r *repair) mendUnsealed(files []segmentFile, sealed lsn) error {
	all, err := listSegments(r.fs, r.layout)
	if err != nil {
		return err
	}
	for _, file := range all {
		if !file.partial && file.timeline > r.history.Timeline {
			r.Report(disk.Damaged(r.fs, file.path(), "the log is on timeline %d", r.history.Timeline), "Set it aside.")
			if err := r.Aside.Move(file.path()); err != nil {
				return err
			}
		}
	}
	for _, file := range files {
		if file.start >= sealed && !file.partial {
			if err := r.adoptCopy(file); err != nil {
				return err
			}
		}
	}
	for _, file := range files {
		if file.partial = true; file.start >= sealed {
			if err := r.mendSize(file.path()); err != nil {
				return err
			}
		}
	}
	return nil
}

// adoptCopy makes a file that was never sealed here the .partial one, unless that has more valid WAL.
func (r *repair) adoptCopy(file segmentFile) error {
	partial := file.path() + wal.PartialSuffix
	var ends [2]lsn
	for i, path := range []string{file.path(), partial} {
		scanner := wal.NewScanner(r.layout, r.history.Timeline, file.start)
		if _, err := r.feedPath(scanner, path, nil); err != nil {
			return err
		}
		ends[i] = scanner.End()
	}
	damage := disk.Damaged(r.fs, file.path(), "it has a complete segment's name, but no sums")
	if ends[0] < ends[1] {
		r.Report(damage, "Set it aside, because the .partial file has more valid WAL.")
		return r.Aside.Move(file.path())
	}
	r.Report(damage, "Took it as the .partial file.")
	return r.replace(partial, func() error {
		if err := r.fs.Rename(file.path(), partial); err != nil {
			return err
		}
		return r.fs.SyncDir(walDir)
	})
}

func (r *repair) mendSize(path string) error {
	old, err := r.fs.Open(path, disk.Read)
	if err != nil {
		return err
	}
	defer old.Close()
	size, err := old.Size()
	if err != nil || size == r.layout.SegmentSize {
		return err
	}
	r.Report(disk.Damaged(r.fs, path, "it has %d bytes and not %d", size, r.layout.SegmentSize),
		"Gave it its size again. Any WAL that was cut off must come from the upstream.")
	return r.replace(path, func() error {
		return disk.Replace(r.fs, path, func(file disk.File) error {
			block := make([]byte, blockSize(r.layout))
			for offset := int64(0); offset < r.layout.SegmentSize; offset += int64(len(block)) {
				n, err := old.ReadAt(block, offset)
				if err != nil && !errors.Is(err, io.EOF) {
					return err
				}
				clear(block[n:])
				if _, err := file.WriteAt(block, offset); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// checkSealed reads every complete segment. A damaged one stays where it is,
// since readers check each block and the others are still worth serving.
func (r *repair) checkSealed(oldest, sealed lsn) error {
	files, err := r.currentFiles()
	if err != nil {
		return err
	}
	for at := oldest; at < sealed; {
		next := r.layout.NextSegment(at)
		for len(files) > 0 && files[0].start < at {
			files = files[1:]
		}
		if len(files) > 0 && files[0].start == at {
			err = r.checkSegment(at, oldest)
		} else {
			if next = sealed; len(files) > 0 {
				next = min(sealed, files[0].start)
			}
			reason := "the file is missing"
			if more := int64(next-at)/r.layout.SegmentSize - 1; more > 0 {
				reason += fmt.Sprintf(", as are the next %d", more)
			}
			r.giveUp(disk.Damaged(r.fs, r.pathAt(at), "%s", reason), stretch{at, next})
		}
		if err != nil {
			return err
		}
		at = next
	}
	return nil
}

func (r *repair) checkSegment(start, oldest lsn) error {
	name, path, block := r.history.SegmentFile(r.layout, start), r.pathAt(start), blockSize(r.layout)
	sums, err := readSums(r.fs, r.layout, name)
	if disk.IsDamage(err) {
		return r.rebuildSums(err, start, oldest)
	} else if err != nil {
		return err
	}
	file, err := r.fs.Open(path, disk.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	var bad []stretch
	p, reason := make([]byte, block), "it fails its checksums"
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
	next, from := r.layout.NextSegment(start), r.anchorAt(start, oldest)
	end, err := r.scan(from, func(record *wal.Record) bool { return record.End < next })
	if err != nil {
		return err
	}
	sums, err := r.sumBlocks(start, next)
	short, err := damageIn(err)
	if err != nil {
		return err
	}
	if end < next || short != nil {
		r.giveUp(fmt.Errorf("%w, and the records of %s verify only up to %s", damage, r.fs.Path(r.pathAt(start)), max(end, start)), stretch{start, next})
		return nil
	}
	r.Report(damage, "Rebuilt it from the segment, whose records verify.")
	name := sumsDir + "/" + r.history.SegmentFile(r.layout, start)
	return r.replace(name, func() error { return disk.WriteRecord(r.fs, name, sums.list) })
}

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
