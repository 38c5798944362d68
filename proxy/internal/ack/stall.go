package ack

import (
	"time"

	"github.com/walproxy/walproxy/internal/wal"
)

// longestFlush is how long WAL may wait for the disk before the proxy falls silent.
const longestFlush = 2 * time.Second

// stall notices a flush that hangs. A stock standby says nothing while its own does, so
// the primary drops it after wal_sender_timeout, and turns to a spare. The proxy
// has other goroutines that would go on answering. A stall outlasts the connection.
type stall struct {
	flushed wal.LSN
	// since is when WAL beyond flushed was first seen to wait, or zero.
	since time.Duration
}

// observe takes the end of the WAL that is to be flushed, and how much of it may be reported as flushed.
func (s *stall) observe(due, flushed wal.LSN, clock func() time.Duration) {
	switch {
	case due <= flushed:
		s.since = 0
	case s.since == 0 || flushed != s.flushed:
		s.since = clock()
	}
	s.flushed = flushed
}

func (s *stall) hangs(clock func() time.Duration) bool {
	return s.since != 0 && clock()-s.since >= longestFlush
}
