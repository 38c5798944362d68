package consoleproto

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// socketName is the console's socket in data_dir, named so that `psql -h data_dir` finds it.
const socketName = ".s.PGSQL.5432"

// atSocket calls use with a name for the socket in dir that fits a socket address, however long dir is.
func atSocket[T any](dir string, use func(path string) (T, error)) (result T, err error) {
	handle, err := os.Open(dir)
	if err != nil {
		return result, err
	}
	defer handle.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), socketName))
}

// Listen opens the socket in a data directory, for its owner alone. The caller
// holds the directory's lock, so any socket that is there already is a dead one.
func Listen(ctx context.Context, dir string) (net.Listener, error) {
	if err := os.Remove(filepath.Join(dir, socketName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return atSocket(dir, func(path string) (net.Listener, error) {
		config := net.ListenConfig{Control: ownerOnly}
		listener, err := config.Listen(ctx, "unix", path)
		if err != nil {
			return nil, fmt.Errorf("console socket in %s: %w", dir, err)
		}
		listener.(*net.UnixListener).SetUnlinkOnClose(false) // by then the name means something else
		return listener, nil
	})
}

// ownerOnly sets the mode that the socket's file is created with.
func ownerOnly(_, _ string, raw syscall.RawConn) error {
	var chmodErr error
	err := raw.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmodErr)
}

// Dial connects to the socket in a data directory.
func Dial(ctx context.Context, dir string) (net.Conn, error) {
	return atSocket(dir, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
}
