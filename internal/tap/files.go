package tap

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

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
	fd    uintptr
	start wal.LSN
}

// path names the file that holds a position.
func (s *segments) path(at wal.LSN) string {
	return filepath.Join(s.dir, s.layout.SegmentName(s.timeline, at))
}

// read fills p from within one segment.
func (s *segments) read(p []byte, at wal.LSN) error {
	if start := s.layout.SegmentStart(at); s.file == nil || start != s.start {
		s.close()
		file, err := os.Open(s.path(at))
		if err != nil {
			return err
		}
		// Under direct WAL I/O, reading ahead would fetch pages that are about to be overwritten.
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM)
		s.file = file
		s.fd = file.Fd()
		s.start = start
	}
	n, err := readQuietly(unix.SYS_PREAD64, s.fd, p, s.layout.Offset(at))
	if err == nil && n < len(p) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// readQuietly makes a read or pread call without telling the runtime. That would
// wake its monitor thread, doubling the tap's CPU and delaying every commit. The
// price is that a garbage collection may have to wait for one read from disk.
func readQuietly(call, fd uintptr, p []byte, offset int64) (int, error) {
	n, _, errno := unix.RawSyscall6(call, fd,
		uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(offset), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func (s *segments) close() {
	if s.file != nil {
		s.file.Close()
		s.file = nil
	}
}
