package prefetch

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

// walReader follows the valid records in a standby's pg_wal. It asks nobody how
// far they go: what is torn, recycled or not yet there fails the scanner's
// checks, and is read again on the next pass.
type walReader struct {
	dir     string
	layout  wal.Layout
	scanner *wal.Scanner
	buffer  []byte

	timelines []uint32 // newest first
	listed    time.Time

	file  *os.File
	start wal.LSN
}

func newWALReader(files dataDir) *walReader {
	return &walReader{dir: filepath.Join(files.dir, "pg_wal"), layout: files.layout, buffer: make([]byte, 256<<10)}
}

// end is that of the last record read, or zero.
func (r *walReader) end() wal.LSN {
	if r.scanner == nil {
		return 0
	}
	return r.scanner.End()
}

// seek starts again on the page of a position, which may be inside a record.
func (r *walReader) seek(at wal.LSN) {
	r.scanner = wal.NewScanner(r.layout, math.MaxUint32, r.layout.PageStart(at))
}

// forked reports whether a timeline has appeared since the last call. What was
// read ahead may then lie beyond its fork.
func (r *walReader) forked() (bool, error) {
	info, err := os.Stat(r.dir)
	// A change within the same tick of the file system's clock would not show.
	if err != nil || info.ModTime().Before(r.listed.Add(-20*time.Millisecond)) {
		return false, err
	}
	r.listed = time.Now()
	entries, err := os.ReadDir(r.dir)
	if err != nil {
		return false, err
	}
	var timelines []uint32
	for _, entry := range slices.Backward(entries) {
		if timeline, _, ok := r.layout.ParseSegmentName(entry.Name()); ok {
			timelines = append(timelines, timeline)
		}
	}
	timelines = slices.Compact(timelines)
	forked := len(timelines) > 0 && len(r.timelines) > 0 && timelines[0] != r.timelines[0]
	r.timelines = timelines
	return forked, nil
}

// read visits records until visit returns false, the scan reaches limit, or the
// valid WAL ends. It reports whether it was visit that stopped it.
func (r *walReader) read(limit wal.LSN, visit func(*wal.Record) bool) (stopped bool, err error) {
	defer r.close() // an archive's copy may replace the file, and a removed one would keep its space
	next := func(record *wal.Record) bool {
		stopped = !visit(record)
		return !stopped
	}
	// Most passes find little that is new, so reads start small.
	for size := int(r.layout.PageSize); !stopped && r.scanner.Pos() < limit; size = min(2*size, len(r.buffer)) {
		if r.scanner.Pos() < r.scanner.End() { // skips the filler after a switch
			r.scanner.Rewind()
		}
		at := r.scanner.Pos()
		if err := r.open(at); err != nil || r.file == nil {
			return false, err
		}
		n, _ := r.file.ReadAt(r.buffer[:min(wal.LSN(size), r.layout.NextSegment(at)-at)], r.layout.Offset(at))
		if invalid := r.scanner.Feed(r.buffer[:n], next); invalid != nil || n == 0 {
			r.scanner.Rewind()
			break
		}
	}
	return stopped, nil
}

// open takes a segment from the newest timeline that has it, as recovery does. It leaves no file if none has.
func (r *walReader) open(at wal.LSN) error {
	if r.file != nil && r.start == r.layout.SegmentStart(at) {
		return nil
	}
	r.close()
	for _, timeline := range r.timelines {
		file, err := os.Open(filepath.Join(r.dir, r.layout.SegmentName(timeline, at)))
		if !errors.Is(err, fs.ErrNotExist) {
			r.file = file
			r.start = r.layout.SegmentStart(at)
			return err
		}
	}
	return nil
}

func (r *walReader) close() {
	if r.file != nil {
		r.file.Close()
		r.file = nil
	}
}
