package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// LockName is the file by which one process owns a directory.
const LockName = "lock"

// Dir is the FS rooted at a directory of the real file system.
type Dir string

// Path implements FS.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Open implements FS.
func (d Dir) Open(name string, mode Mode) (File, error) {
	flags := os.O_RDWR
	switch mode {
	case Read:
		flags = os.O_RDONLY
	case Create:
		flags |= os.O_CREATE | os.O_TRUNC
	case WriteDirect:
		return openDirect(d.Path(name))
	case Write:
	}
	file, err := os.OpenFile(d.Path(name), flags, 0o600)
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

// Rename implements FS.
func (d Dir) Rename(from, to string) error { return os.Rename(d.Path(from), d.Path(to)) }

// Remove implements FS.
func (d Dir) Remove(name string) error { return os.Remove(d.Path(name)) }

// MakeDir implements FS.
func (d Dir) MakeDir(name string) error { return os.MkdirAll(d.Path(name), 0o700) }

// SyncDir implements FS.
func (d Dir) SyncDir(name string) error {
	dir, err := os.Open(d.Path(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); err != nil {
		return &SyncError{err}
	}
	return nil
}

// List implements FS.
func (d Dir) List(name string) ([]string, error) {
	entries, err := os.ReadDir(d.Path(name))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// Space returns the bytes that an ordinary user may still write, and the file system's size.
func (d Dir) Space() (free, total int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(string(d), &stat); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: string(d), Err: err}
	}
	return int64(stat.Bavail) * stat.Bsize, int64(stat.Blocks) * stat.Bsize, nil
}

// Lock creates the directory if needed and takes it for this process, until
// the result is closed or the process ends.
func (d Dir) Lock() (io.Closer, error) {
	if err := makeDurableDir(string(d)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(d.Path(LockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		defer file.Close()
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
		}
		owner, _ := io.ReadAll(io.LimitReader(file, 20))
		return nil, fmt.Errorf("%s is locked: it is in use by another walproxy process (pid %s)",
			d, strings.TrimSpace(string(owner)))
	}
	// The pid only serves the message above, so a full disk may do without.
	_ = file.Truncate(0)
	_, _ = file.WriteString(strconv.Itoa(os.Getpid()) + "\n")
	return file, nil
}

// makeDurableDir flushes each parent that gains an entry; otherwise power loss
// could take the whole tree, acknowledged WAL and all.
func makeDurableDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(path))
	if err := makeDurableDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return Dir(parent).SyncDir(".")
}

type osFile struct{ *os.File }

func (f osFile) Sync() error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var syncErr error
	// EINTR means that the flush was not tried, so this repeats no failure.
	err = raw.Control(func(fd uintptr) {
		syncErr = unix.Fdatasync(int(fd))
		for errors.Is(syncErr, unix.EINTR) {
			syncErr = unix.Fdatasync(int(fd))
		}
	})
	if err == nil && syncErr != nil {
		return &SyncError{&fs.PathError{Op: "fdatasync", Path: f.Name(), Err: syncErr}}
	}
	return err
}

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
