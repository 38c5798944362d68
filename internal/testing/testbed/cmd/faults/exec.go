package main

import (
	"fmt"
	"os"
	"os/exec"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/testing/testbed/knobs"
)

var (
	flushCalls = []uint32{unix.SYS_FSYNC, unix.SYS_FDATASYNC}
	writeCalls = []uint32{unix.SYS_WRITE, unix.SYS_PWRITE64, unix.SYS_PWRITEV, unix.SYS_FALLOCATE}
)

// execTrapped replaces this process with argv, which keeps its id and passes
// the trap on to its own children.
func execTrapped(knobsPath, dir string, argv []string) error {
	disk, err := knobs.Map[knobs.Disk](knobsPath)
	if err != nil {
		return err
	}
	calls := flushCalls
	if disk.Fillable.Load() {
		calls = append(calls, writeCalls...)
	}
	listener, err := trap(calls)
	if err != nil {
		return err
	}
	defer listener.Close()

	// Another goroutine means another thread, which the filter does not cover.
	started := make(chan error)
	go func() {
		server := exec.Command("/proc/self/exe", "disk", knobsPath, dir)
		server.ExtraFiles = []*os.File{listener}
		server.Stderr = os.Stderr
		started <- server.Start()
	}()
	if err := <-started; err != nil {
		return err
	}
	return fmt.Errorf("exec %s: %w", argv[0], unix.Exec(argv[0], argv, os.Environ()))
}

// trap makes this thread's calls wait for an answer on the returned file.
func trap(calls []uint32) (*os.File, error) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}

	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("give up new privileges: %w", err)
	}
	install := func(flags uintptr) (uintptr, unix.Errno) {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
			unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|flags, uintptr(unsafe.Pointer(&program)))
		return fd, errno
	}
	// Only SIGKILL interrupts a real flush. Kernels before 5.19 cannot imitate that.
	fd, errno := install(unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errno == unix.EINVAL {
		fd, errno = install(0)
	}
	if errno != 0 {
		return nil, fmt.Errorf("install a seccomp filter: %w", errno)
	}
	return os.NewFile(fd, "seccomp"), nil
}
