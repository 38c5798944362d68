package proxy

import (
	"errors"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/archive"
)

// errWouldWait means that only the stream's own goroutine may read these bytes.
var errWouldWait = errors.New("the WAL must come from the archive")

// streamSource is where a stream's copied bytes come from: the log, or S3 for what has left it.
type streamSource struct {
	// pushing is set while the caller is on the commit path.
	pushing bool
	cursor  *archive.Cursor
}

// read fills p with bytes of the reader's last step.
func (src *streamSource) read(s *stream, p []byte, at lsn) error {
	err := s.reader.Read(p, at)
	if !errors.Is(err, buffer.ErrRemoved) {
		src.close()
		return err
	}
	if src.pushing {
		return errWouldWait
	}
	if src.cursor == nil {
		archiver := s.archive.current.Load()
		if archiver == nil || archiver.Cache == nil {
			return err
		}
		src.cursor = archiver.Cache.NewCursor(s.wal.Layout(), s.awaitArchive)
	}
	// No fork reaches below the oldest WAL kept, so any history names these segments alike.
	if err = src.cursor.Read(p, at, s.wal.History(), s.wal.State().Oldest); errors.Is(err, archive.ErrNotFound) {
		return buffer.ErrRemoved
	}
	return err
}

// close is called when the stream has sent its last, or has reached the log.
func (src *streamSource) close() {
	if src.cursor != nil {
		src.cursor.Close()
		src.cursor = nil
	}
}

// awaitArchive gives up if the stream is stopped. A client's CopyDone waits for
// the step, so that the stream ends cleanly. The wake-ups that it takes are not
// missed, because the sender looks for work after every step.
func (s *stream) awaitArchive(ready <-chan struct{}) error {
	for {
		if reason := s.stopped.Load(); reason != nil && !errors.Is(*reason, errCopyDone) {
			return *reason
		}
		select {
		case <-ready:
			return nil
		case <-s.wake:
		}
	}
}
