package main

import (
	"bytes"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// window bounds the bytes in flight one way, so that a slow reader pushes back.
const window = 32 << 20

var scratch [256 << 10]byte

// A burst is one read's worth of bytes. An empty one is the end of the stream,
// which takes as long to cross as data does.
type burst struct {
	size int
	due  time.Time
}

// A lane carries one direction of a connection between non-blocking sockets.
type lane struct {
	from, to int
	counter  *atomic.Int64
	inFlight bytes.Buffer
	bursts   []burst
	drained  bool // from has ended
	blocked  bool // to has no room
	finished bool // the end of the stream has crossed
}

func (l *lane) wantsInput() bool { return !l.drained && l.inFlight.Len() < window }

func (l *lane) read(delay time.Duration) {
	n, errno := transfer(unix.SYS_READ, l.from, scratch[:])
	if errno == unix.EAGAIN || errno == unix.EINTR {
		return
	}
	l.drained = n == 0
	l.inFlight.Write(scratch[:n])
	l.bursts = append(l.bursts, burst{n, time.Now().Add(delay)})
	l.counter.Add(int64(n))
}

// deliver writes what is due, and returns how long it may be left alone.
func (l *lane) deliver() time.Duration {
	l.blocked = false
	for len(l.bursts) > 0 {
		next := &l.bursts[0]
		if left := time.Until(next.due); left > 0 {
			return left
		}
		if next.size == 0 {
			l.finished = true
			break
		}
		n, errno := transfer(unix.SYS_WRITE, l.to, l.inFlight.Bytes()[:next.size])
		if errno == unix.EAGAIN || errno == unix.EINTR {
			l.blocked = true
			break
		}
		if errno != 0 {
			n = next.size // the opposite lane will carry the news, after any last words
		}
		l.inFlight.Next(n)
		next.size -= n
		if next.size == 0 {
			l.bursts = l.bursts[1:]
		}
	}
	return knobInterval
}

func transfer(call uintptr, fd int, data []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
