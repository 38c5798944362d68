// Package socket offers the ways of using a socket that net.Conn lacks.
package socket

import (
	"errors"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Socket is a bare TCP connection. One goroutine may write at a time.
type Socket struct {
	raw syscall.RawConn
	// unwritten and writeSome are TryWrite's. A closure for each write would be a twentieth of its cost.
	unwritten []byte
	writeSome func(fd uintptr)
}

// Of returns nil for a connection that is not bare TCP.
func Of(conn net.Conn) *Socket {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	s := &Socket{raw: raw}
	s.writeSome = func(fd uintptr) {
		n, _ := send(fd, s.unwritten, 0)
		s.unwritten = s.unwritten[n:]
	}
	return s
}

// TryWrite writes what fits without waiting. It leaves errors for a later write to meet.
func (s *Socket) TryWrite(p []byte) (written int) {
	if len(p) == 0 {
		return 0
	}
	s.unwritten = p
	_ = s.raw.Control(s.writeSome)
	written = len(p) - len(s.unwritten)
	s.unwritten = nil
	return written
}

// WriteMore writes p, and has the kernel hold it for what follows.
func (s *Socket) WriteMore(p []byte) error {
	var failure error
	err := s.raw.Write(func(fd uintptr) bool {
		for len(p) > 0 && failure == nil {
			var n int
			n, failure = send(fd, p, unix.MSG_MORE)
			p = p[n:]
		}
		return !wouldBlock(&failure)
	})
	return errors.Join(err, failure)
}

// SendFile sends what fits of a file's range without waiting, and returns how much that was.
type SendFile func(fd int, offset int64, size int) int

// WhileWritable calls step, waiting for room in between, until it returns false.
func (s *Socket) WhileWritable(step func(SendFile) bool) error {
	var failure error
	err := s.raw.Write(func(socket uintptr) bool {
		sendFile := func(fd int, offset int64, size int) (n int) {
			n, failure = unix.Sendfile(int(socket), fd, &offset, size)
			return max(n, 0)
		}
		for failure == nil || errors.Is(failure, unix.EINTR) {
			failure = nil
			if !step(sendFile) {
				break
			}
		}
		return !wouldBlock(&failure)
	})
	return errors.Join(err, failure)
}

// wouldBlock clears an error that only means "wait".
func wouldBlock(err *error) bool {
	if !errors.Is(*err, unix.EAGAIN) {
		return false
	}
	*err = nil
	return true
}

// send needs a non-blocking socket, so the runtime need not hear of the call.
// Telling it would wake its monitor thread, which costs more than the write.
func send(fd uintptr, p []byte, flags int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd,
		uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(flags|unix.MSG_NOSIGNAL), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
