package tap

import (
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// watch makes a call whenever anything is written in a directory.
type watch struct {
	events  *os.File
	raw     syscall.RawConn
	running sync.WaitGroup
}

// newWatch watches nothing until add.
func newWatch(onWrite func()) (*watch, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot watch wal_dir: inotify: %w", err)
	}
	w := &watch{events: os.NewFile(uintptr(fd), "inotify")}
	w.raw, err = w.events.SyscallConn()
	if err != nil {
		w.events.Close()
		return nil, fmt.Errorf("cannot watch wal_dir: %w", err)
	}
	w.running.Go(func() { w.run(onWrite) })
	return w, nil
}

// add watches the directory that has this name now. Adding one again changes nothing.
func (w *watch) add(dir string) error {
	var failure error
	err := w.raw.Control(func(fd uintptr) {
		_, failure = unix.InotifyAddWatch(int(fd), dir, unix.IN_MODIFY|unix.IN_MOVED_TO)
	})
	if failure != nil {
		return fmt.Errorf("cannot watch wal_dir %s: %w", dir, failure)
	}
	return err
}

// run ignores what the events say: any of them is a reason to look.
func (w *watch) run(onWrite func()) {
	events := make([]byte, 4096)
	// The poller runs this once now, and again whenever there has been a new event. Only close ends it.
	_ = w.raw.Read(func(fd uintptr) (done bool) {
		for n := len(events); n > len(events)/2; { // a read that leaves room has taken them all
			n, _ = readQuietly(unix.SYS_READ, fd, events, 0)
		}
		onWrite()
		return false
	})
}

func (w *watch) close() {
	w.events.Close()
	w.running.Wait()
}
