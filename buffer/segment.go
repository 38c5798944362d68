package buffer

import (
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// maxWritable is how many segments may be open for writing. Sealing closes them, and
// the writer reaches this many only when it has outrun that.
const maxWritable = 4

// zeros is only ever read, so it takes no memory.
var zeros [format.MaxBlockSize]byte

// segment is a file open for writing. Linux reports a failed write-back once
// per open file, so if two flushes shared one, one of them could succeed on
// lost bytes. Each lane has its own, and so does the holder of writeMu.
type segment struct {
	start   lsn
	writer  disk.File
	lanes   [MaxFlushes]disk.File
	flushes int  // in flight; guarded by Log.mu
	retired bool // the last flush closes it
}

func (s *segment) file(lane int) disk.File {
	if lane == writerLane {
		return s.writer
	}
	return s.lanes[lane]
}

func (s *segment) close() {
	for _, file := range append(s.lanes[:], s.writer) {
		if file != nil {
			file.Close()
		}
	}
}

func (l *Log) partialPath(at lsn) string {
	return format.WALPath(l.History().SegmentFile(l.layout, at) + wal.PartialSuffix)
}

// segmentAt returns the open segment for a position. It needs writeMu.
func (l *Log) segmentAt(at lsn) (*segment, error) {
	start := l.layout.SegmentStart(at)
	l.mu.Lock()
	for _, s := range l.writable {
		if s.start == start {
			l.mu.Unlock()
			return s, nil
		}
	}
	open := len(l.writable)
	l.mu.Unlock()

	if open >= maxWritable {
		// A flush covers only open segments, so none is closed before it is durable.
		if err := l.flushLane(writerLane); err != nil {
			return nil, err
		}
		l.retireSegments(endOfLog)
	}
	if err := l.prepareThrough(start); err != nil {
		return nil, err
	}
	s := &segment{start: start}
	path := l.partialPath(start)
	mode := disk.Write
	if l.options.DirectIO {
		mode = disk.WriteDirect
	}
	var err error
	s.writer, err = disk.OpenRequired(l.fs, path, mode)
	for i := 0; i < MaxFlushes && err == nil; i++ {
		s.lanes[i], err = l.fs.Open(path, disk.Write)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	l.mu.Lock()
	l.writable = append(l.writable, s)
	l.mu.Unlock()
	signal(l.wantMaintenance)
	return s, nil
}

// retireSegments closes the segments that start below a position.
func (l *Log) retireSegments(below lsn) {
	var idle []*segment
	l.mu.Lock()
	l.writable = slices.DeleteFunc(l.writable, func(s *segment) bool {
		s.retired = s.start < below
		if s.retired && s.flushes == 0 {
			idle = append(idle, s)
		}
		return s.retired
	})
	l.mu.Unlock()
	for _, s := range idle {
		s.close()
	}
}

func (l *Log) preparedTo() lsn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.prepared
}

// prepareThrough makes sure that the segment at a position has its file: whole
// and durable, so that flushing WAL changes no metadata and cannot run out of space.
func (l *Log) prepareThrough(at lsn) error {
	for l.preparedTo() <= at {
		err := l.prepareNext(at, func(path string) error {
			return disk.Replace(l.fs, path, func(file disk.File) error {
				return l.writeZeros(iostat.Preparation, file, 0, l.layout.SegmentSize)
			})
		})
		if disk.IsFull(err) {
			return fmt.Errorf("the disk is full, so no more WAL can be stored or acknowledged: %w", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// prepareNext has create make the first missing segment, unless that lies beyond limit.
func (l *Log) prepareNext(limit lsn, create func(path string) error) error {
	l.prepareMu.Lock()
	defer l.prepareMu.Unlock()
	next := l.preparedTo()
	if next > limit {
		return nil
	}
	if err := create(l.partialPath(next)); err != nil {
		return l.failIfSync(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.prepared = l.layout.NextSegment(next)
	return nil
}

// DropSpares frees the space of the files that were made ahead of need, which hold none of the log.
// It is for a log that is about to be closed: Run would make them again.
func (l *Log) DropSpares() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.maintainMu.Lock()
	defer l.maintainMu.Unlock()
	if _, err := l.eraseDirty(); err != nil {
		return err
	}
	if err := l.flushLane(writerLane); err != nil {
		return err
	}
	for spare, found := l.takeSpare(); found; spare, found = l.takeSpare() {
		if err := l.fs.Remove(spare); err != nil {
			return err
		}
	}
	return nil
}

// takeSpare gives up the last file that was made ahead of need, if there is one.
// It needs writeMu and maintainMu, which keep out all who prepare, and a log that is flushed.
func (l *Log) takeSpare() (path string, found bool) {
	if l.preparedTo() <= l.layout.NextSegment(l.State().Received) {
		return "", false
	}
	// It may be open still, for bytes that were retracted.
	l.retireSegments(endOfLog)
	l.writerReader.close()
	l.mu.Lock()
	l.prepared -= lsn(l.layout.SegmentSize)
	l.mu.Unlock()
	return l.partialPath(l.preparedTo()), true
}

func (l *Log) writeFile(who iostat.Who, file disk.File, p []byte, offset int64) error {
	timer := l.options.IO.Start(who, iostat.Write)
	_, err := file.WriteAt(p, offset)
	timer.Stop(len(p))
	return err
}

// writeZeros writes a block at a time. Larger writes make larger folios in the
// page cache, and then every commit dirties and flushes more.
func (l *Log) writeZeros(who iostat.Who, file disk.File, from, to int64) error {
	block := int64(format.BlockSize(l.layout))
	for from < to {
		n := min(to-from, block-from%block)
		if err := l.writeFile(who, file, zeros[:n], from); err != nil {
			return err
		}
		from += n
	}
	return nil
}

// syncFile stops the log if the flush fails.
func (l *Log) syncFile(who iostat.Who, file disk.File) error {
	began := l.options.IO.Now()
	if err := file.Sync(); err != nil {
		return l.fail(err)
	}
	took := l.options.IO.Since(who, iostat.Sync, 0, began)
	if who == iostat.Writer && l.options.OnFlush != nil {
		l.options.OnFlush(took)
	}
	return nil
}
