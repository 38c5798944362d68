package main

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// knobInterval is how soon an idle loop notices that a knob has turned.
const knobInterval = 10 * time.Millisecond

// poll waits for an event or the timeout. An interrupted wait reports no
// events, which callers treat like a timeout.
//
// The hot paths here use raw system calls: Go's timers round to a millisecond,
// and its ordinary calls wake a monitor thread that competes for the cores.
func poll(fds []unix.PollFd, timeout time.Duration) {
	if timeout < knobInterval {
		// The default slack would add 50 µs. It is set per thread, and Go may have moved us.
		_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, 1, 0)
	}
	limit := unix.NsecToTimespec(int64(max(timeout, 0)))
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL,
		uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)), uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
}
