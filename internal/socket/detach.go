package socket

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// turnBytes is the most that one turn reads, so that a busy socket still lets its worker flush.
const turnBytes = 1 << 20

// ErrDrained ends a turn: the socket has no more for now. It is a timeout, so
// TLS and message readers keep their place and can be called again.
var ErrDrained error = os.ErrDeadlineExceeded

// Dialer is the form of net.Dialer.DialContext.
type Dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// Detachable makes a dialer's connections Conns.
func Detachable(dial Dialer) Dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &Conn{Conn: conn}, nil
	}
}

// Conn is a connection that can leave Go's network poller for threads of its own.
//
// Through the poller, each message wakes the scheduler, a spinning thread and
// the runtime's monitor before any work is done, and a goroutine that then
// flushes leaves nobody polling. Here the kernel wakes exactly one worker,
// which reads, and then may block on the disk while the others keep watch.
// Without this, a commit on fast disks takes a fifth longer (`make bench-tricks`).
type Conn struct {
	net.Conn
	file *os.File // nil until Detach
	raw  syscall.RawConn

	// turn is held to read.
	turn   sync.Mutex
	fd     int
	budget int
}

// Detach must come before the Conn is shared. Afterwards only a turn of Serve
// may read, and deadlines no longer apply.
func (c *Conn) Detach() error {
	raw, err := c.Conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	var dupErr error
	err = raw.Control(func(fd uintptr) { c.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return err
	}
	// A blocking descriptor is one that os.NewFile keeps out of the poller.
	closeErr := c.Conn.Close()
	blockErr := unix.SetNonblock(c.fd, false)
	c.file = os.NewFile(uintptr(c.fd), "socket")
	c.raw, err = c.file.SyscallConn()
	return errors.Join(closeErr, blockErr, err)
}

func (c *Conn) Read(p []byte) (int, error) {
	if c.file == nil {
		return c.Conn.Read(p)
	}
	if c.budget <= 0 {
		return 0, ErrDrained
	}
	n, err := receive(c.fd, p)
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		return 0, ErrDrained
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	case n < len(p): // asking again would only cost a system call
		c.budget = 0
	}
	c.budget -= n
	return n, nil
}

// Await lets a turn go on after ErrDrained. It waits a while for more to read, and reports whether any has come.
func (c *Conn) Await(longest time.Duration) bool {
	c.budget = turnBytes
	timeout := unix.NsecToTimespec(int64(longest))
	ready, _ := unix.Ppoll([]unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLIN}}, &timeout, nil) // or interrupted
	return ready > 0
}

func (c *Conn) Write(p []byte) (int, error) {
	if c.file == nil {
		return c.Conn.Write(p)
	}
	return c.file.Write(p)
}

// Close also ends Serve and any blocked Write.
func (c *Conn) Close() error {
	if c.file == nil {
		return c.Conn.Close()
	}
	_ = c.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) }) // it may be down already
	return c.file.Close()
}

// Serve runs workers until read fails, and returns that error. Whenever the
// socket has data, one worker calls read, which must go on until ErrDrained,
// and then after. Calls of read never overlap; those of after may.
func (c *Conn) Serve(workers int, read func() error, after func()) error {
	poll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	defer unix.Close(poll)
	p := pump{conn: c, poll: poll, read: read}
	err = c.raw.Control(func(uintptr) { // keeps the descriptor open past a Close
		p.takeTurn(unix.EPOLL_CTL_ADD) // the readers above may have read ahead
		var group sync.WaitGroup
		for range workers {
			group.Go(func() {
				after()
				for p.wait() {
					p.takeTurn(unix.EPOLL_CTL_MOD)
					after()
				}
			})
		}
		group.Wait()
	})
	return errors.Join(err, p.failure)
}

type pump struct {
	conn    *Conn
	poll    int
	read    func() error
	ended   atomic.Bool
	failure error // guarded by conn.turn
}

// wait reports false once the pump has ended.
func (p *pump) wait() bool {
	var events [1]unix.EpollEvent
	for !p.ended.Load() {
		if n, _ := unix.EpollWait(p.poll, events[:], -1); n > 0 { // it can only be interrupted
			return true
		}
	}
	return false
}

// takeTurn reads and arms the socket for one more wake-up. After a failure it
// stays armed and readable, which wakes every worker to leave.
func (p *pump) takeTurn(arm int) {
	c := p.conn
	c.turn.Lock()
	defer c.turn.Unlock()
	if p.failure != nil {
		return
	}
	c.budget = turnBytes
	err := p.read()
	if errors.Is(err, ErrDrained) {
		err = unix.EpollCtl(p.poll, arm, c.fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT})
		if err == nil {
			return
		}
	}
	p.failure = err
	p.ended.Store(true)
	_ = unix.Shutdown(c.fd, unix.SHUT_RDWR)
	// Only ADD can fail, before anyone waits.
	_ = unix.EpollCtl(p.poll, arm, c.fd, &unix.EpollEvent{Events: unix.EPOLLIN})
}

// receive spares Recvfrom's allocation of an address.
func receive(fd int, p []byte) (int, error) {
	n, _, errno := unix.Syscall6(unix.SYS_RECVFROM, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
