package fanout

import (
	"errors"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/archive"
	"github.com/walproxy/walproxy/internal/wal"
)

// errWouldWait means that only the client's own goroutine may read these bytes.
var errWouldWait = errors.New("the WAL must come from the archive")

// source is where a client's copied bytes come from: the log, or the archive for what has left it.
type source struct {
	client *Client
	cursor *archive.Cursor
}

// readAtOnce fills p with bytes of the reader's last step. It is for the commit path, and never waits.
func (s *source) readAtOnce(p []byte, at wal.LSN) error {
	err := s.client.reader.Read(p, at)
	if errors.Is(err, buffer.ErrRemoved) {
		return errWouldWait
	}
	s.close()
	return err
}

// read is readAtOnce for the client's own goroutine.
func (s *source) read(p []byte, at wal.LSN) error {
	err := s.readAtOnce(p, at)
	if !errors.Is(err, errWouldWait) {
		return err
	}
	if readOlder := s.client.ReadOlder; readOlder != nil && readOlder(p, at) {
		return nil
	}
	log := s.client.Log
	if s.cursor == nil {
		cache := s.client.set.archive.Cache()
		if cache == nil {
			return buffer.ErrRemoved
		}
		s.cursor = cache.NewCursor(log.Layout(), s.awaitArchive)
	}
	// No fork reaches below the oldest WAL kept, so any history names these segments alike.
	err = s.cursor.Read(p, at, log.History(), log.State().Oldest)
	if errors.Is(err, archive.ErrNotFound) {
		return buffer.ErrRemoved
	}
	return err
}

// close is called when the client has been sent its last, or has reached the log.
func (s *source) close() {
	if s.client.CloseOlder != nil {
		s.client.CloseOlder()
	}
	if s.cursor != nil {
		s.cursor.Close()
		s.cursor = nil
	}
}

// awaitArchive gives up if the client is stopped. Its CopyDone waits for the
// step, so that the copy ends cleanly. The wake-ups that this takes are not
// missed, because the sender looks for work after every step.
func (s *source) awaitArchive(ready <-chan struct{}) error {
	for {
		if reason := s.client.stopReason(); reason != nil && !errors.Is(reason, errCopyDone) {
			return reason
		}
		select {
		case <-ready:
			return nil
		case <-s.client.wake:
		}
	}
}
