package archive

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

type lsn = wal.LSN

// errForked means that a file's bytes left the log while they were being read.
var errForked = errors.New("a new timeline has replaced this WAL")

// file is a segment, a timeline's last part or a history file.
type file struct {
	name string
	// The first length bytes come from content, and zeros fill it up to size.
	size, length int64
	content      io.ReaderAt
}

// chunks is the number of pieces in which the file is read.
func (f file) chunks() int { return chunkCount(f.size) }

// readChunk reads one piece into a buffer of at least chunkSize.
func (f file) readChunk(buf []byte, chunk int) ([]byte, error) {
	offset := int64(chunk) * chunkSize
	buf = buf[:min(chunkSize, f.size-offset)]
	filled := max(0, min(int64(len(buf)), f.length-offset))
	clear(buf[filled:])
	if filled == 0 {
		return buf, nil
	}
	_, err := f.content.ReadAt(buf[:filled], offset)
	return buf, err
}

// logRange reads a timeline's confirmed WAL from start on. A Reader without a
// window gives nothing else, so the held tail cannot reach the archive.
type logRange struct {
	log      *buffer.Log
	timeline uint32
	start    lsn
}

func (r logRange) ReadAt(p []byte, offset int64) (n int, err error) {
	reader := r.log.NewReader(buffer.ReaderOptions{
		Timeline: r.timeline,
		Start:    r.start + lsn(offset),
		Who:      iostat.Archiver,
	})
	defer reader.Close()
	for n < len(p) {
		step, err := reader.Next(chunkSize)
		if err != nil || step.Kind != buffer.Confirmed {
			return n, errForked
		}
		size := min(len(p)-n, int(step.To-step.From))
		if err := reader.Read(p[n:n+size], step.From); errors.Is(err, buffer.ErrRetracted) {
			return n, errForked
		} else if err != nil {
			return n, fmt.Errorf("read the log at %s: %w", step.From, err)
		}
		n += size
	}
	return n, nil
}

func isHistory(name string) bool {
	_, ok := wal.ParseHistoryName(name)
	return ok
}

// isArchivable reports whether a file of this name can be in an archive.
func isArchivable(name string) bool {
	return isHistory(name) || wal.IsSegmentName(strings.TrimSuffix(name, wal.PartialSuffix))
}
