package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/testing/testbed/knobs"
)

// listenerFD is where exec leaves the seccomp listener.
const listenerFD = 3

// trappedCall is the kernel's struct seccomp_notif.
type trappedCall struct {
	id     uint64
	thread uint32
	_      uint32
	number uint32
	_      uint32
	_      uint64
	args   [6]uint64
}

// verdict is the kernel's struct seccomp_notif_resp.
type verdict struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

type waitingFlush struct {
	id  uint64
	due time.Time
}

// serveDisk answers trapped calls until no process is left to make them.
func serveDisk(knobsPath, dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	disk, err := knobs.Map[knobs.Disk](knobsPath)
	if err != nil {
		return err
	}
	var waiting []waitingFlush
	for {
		timeout := time.Hour
		for len(waiting) > 0 {
			if disk.Hold.Load() {
				timeout = knobInterval
				break
			}
			if left := time.Until(waiting[0].due); left > 0 {
				timeout = left
				break
			}
			answer(waiting[0].id, errnoIf(disk.Fail.Load(), unix.EIO))
			waiting = slices.Delete(waiting, 0, 1)
		}

		fds := [1]unix.PollFd{{Fd: listenerFD, Events: unix.POLLIN}}
		poll(fds[:], timeout)
		if fds[0].Revents&unix.POLLHUP != 0 {
			return nil
		}
		var call trappedCall
		if fds[0].Revents&unix.POLLIN == 0 || !receive(&call) {
			continue
		}
		if !slices.Contains(flushCalls, call.number) {
			answer(call.id, errnoIf(disk.Full.Load() && needsSpace(&call, dir), unix.ENOSPC))
			continue
		}
		waiting = append(waiting, waitingFlush{call.id, time.Now().Add(time.Duration(disk.FlushDelay.Load()))})
		disk.Flushes.Add(1)
		if disk.Hold.Load() {
			disk.Held.Add(1)
		}
	}
}

// needsSpace reports whether a write would allocate under dir: a full disk
// still takes overwrites.
func needsSpace(call *trappedCall, dir string) bool {
	descriptor := fmt.Sprintf("/proc/%d/fd/%d", call.thread, int32(call.args[0]))
	var file unix.Stat_t
	if path, _ := os.Readlink(descriptor); !strings.HasPrefix(path, dir+"/") || unix.Stat(descriptor, &file) != nil {
		return false
	}
	if call.number == unix.SYS_PWRITE64 {
		length, offset := call.args[2], call.args[3]
		return int64(offset+length) > file.Blocks*512
	}
	return true
}

func errnoIf(condition bool, errno unix.Errno) unix.Errno {
	if condition {
		return errno
	}
	return 0
}

// receive fails if the caller was interrupted or killed in the meantime.
func receive(call *trappedCall) bool {
	_, _, errno := unix.RawSyscall(unix.SYS_IOCTL, listenerFD, unix.SECCOMP_IOCTL_NOTIF_RECV,
		uintptr(unsafe.Pointer(call)))
	return errno == 0
}

// answer fails a call with errno, or lets it run if that is zero.
func answer(id uint64, errno unix.Errno) {
	reply := verdict{id: id, errno: -int32(errno)}
	if errno == 0 {
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	for {
		// Any other failure means that the caller has died.
		_, _, failure := unix.RawSyscall(unix.SYS_IOCTL, listenerFD, unix.SECCOMP_IOCTL_NOTIF_SEND,
			uintptr(unsafe.Pointer(&reply)))
		if failure != unix.EINTR {
			return
		}
	}
}
