package tap

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/wal"
)

// identify reads the cluster's layout and newest timeline from a WAL directory.
func identify(dir string) (wal.Layout, uint32, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return wal.Layout{}, 0, fmt.Errorf("wal_dir: %w", err)
	}
	cause := errors.New("it holds no WAL segment")
	for _, entry := range slices.Backward(entries) {
		if !wal.IsSegmentName(entry.Name()) {
			continue
		}
		layout, err := readLayout(filepath.Join(dir, entry.Name()))
		if err == nil {
			timeline, _, _ := layout.ParseSegmentName(entry.Name())
			return layout, timeline, nil
		}
		cause = err // a segment made ahead of need is all zeros
	}
	return wal.Layout{}, 0, fmt.Errorf("wal_dir %s is not a readable pg_wal directory: %w", dir, cause)
}

func readLayout(path string) (wal.Layout, error) {
	file, err := os.Open(path)
	if err != nil {
		return wal.Layout{}, err
	}
	defer file.Close()
	header := make([]byte, wal.LongHeaderSize)
	if _, err := io.ReadFull(file, header); err != nil {
		return wal.Layout{}, err
	}
	return wal.ReadLayout(header)
}

// segments reads one timeline's files. The server may recycle a file at any
// moment; the scanner's checks catch that.
type segments struct {
	dir      string
	layout   wal.Layout
	timeline uint32

	file  *os.File
	start wal.LSN
}

// read fills p from within one segment.
func (s *segments) read(p []byte, at wal.LSN) error {
	if start := s.layout.SegmentStart(at); s.file == nil || start != s.start {
		s.close()
		file, err := os.Open(filepath.Join(s.dir, s.layout.SegmentName(s.timeline, at)))
		if err != nil {
			return err
		}
		// Under direct WAL I/O, reading ahead would fetch pages that are about to be overwritten.
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM)
		s.file, s.start = file, start
	}
	_, err := s.file.ReadAt(p, s.layout.Offset(at))
	return err
}

func (s *segments) close() {
	if s.file != nil {
		s.file.Close()
		s.file = nil
	}
}

// watch returns a file that becomes readable when anything in dir is written.
func watch(dir string) (*os.File, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot watch wal_dir: inotify: %w", err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, dir, unix.IN_MODIFY|unix.IN_MOVED_TO); err != nil {
		events.Close()
		return nil, fmt.Errorf("cannot watch wal_dir %s: %w", dir, err)
	}
	return events, nil
}
