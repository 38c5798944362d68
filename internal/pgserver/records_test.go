package pgserver

import (
	"bytes"
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"testing"
)

// recordSplitter writes a record at a time, as TLS does.
type recordSplitter struct{ net.Conn }

func (s recordSplitter) Write(p []byte) (int, error) {
	for record := range slices.Chunk(p, recordSize) {
		if _, err := s.Conn.Write(record); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// writeLog is a socket that keeps what is written to it, until it is broken.
type writeLog struct {
	net.Conn
	writes [][]byte
	broken error
}

func (l *writeLog) Write(p []byte) (int, error) {
	if l.broken != nil {
		return 0, l.broken
	}
	l.writes = append(l.writes, bytes.Clone(p))
	return len(p), nil
}

func TestRecordsAreWrittenFourAtATimeAndNoneIsKept(t *testing.T) {
	socket := new(writeLog)
	records := &recordWriter{Conn: socket}
	conn := &Conn{netConn: recordSplitter{records}, records: records}
	for _, c := range []struct{ size, writes int }{
		{4*recordSize + 30, 1}, {100, 1}, {9 * recordSize, 3}, {2 * recordSize, 1},
	} {
		frames := make([]byte, c.size)
		rand.Read(frames)
		socket.writes = nil
		socket.broken = nil
		err := conn.WriteFrames(frames)
		if err != nil || len(socket.writes) != c.writes || !bytes.Equal(slices.Concat(socket.writes...), frames) {
			t.Errorf("%d bytes took %d writes, want them all in %d: %v", c.size, len(socket.writes), c.writes, err)
		}
		socket.broken = net.ErrClosed
		if err := conn.WriteFrames(frames); !errors.Is(err, net.ErrClosed) {
			t.Errorf("writing %d bytes to a closed socket returned %v", c.size, err)
		}
	}
}
