package check

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/disk"
)

const (
	// slowFlush is beyond any SSD or network volume that is in good health.
	slowFlush = 10 * time.Millisecond

	flushSamples = 15
	flushBudget  = time.Second
	flushBytes   = 8 << 10

	defaultSegment = 16 << 20
	// leastSegments are the one being written and the next.
	leastSegments = 2
)

// checkStore learns whose WAL the data directory holds. Opening the log would
// recover it, so this reads only its catalog.
func checkStore(_ context.Context, in *inspection) {
	dir := disk.Dir(in.file.DataDir)
	layout, err := buffer.ReadLayout(dir)
	switch {
	case errors.Is(err, buffer.ErrEmpty):
		in.ok("%s holds no WAL yet", dir)
	case errors.Is(err, fs.ErrPermission):
		in.fail("%v", err).fix("run walproxy, and this check, as the owner of %s", dir)
	case disk.IsDamage(err):
		in.fail("%v", err).fix("stop the proxy and run `walproxy repair`")
	case err != nil:
		in.fail("%v", err).fix("correct data_dir")
	default:
		in.stored = layout
		in.ok("%s holds WAL of system %d", dir, in.stored.SystemID)
	}
}

func checkDisk(_ context.Context, in *inspection) {
	dir := nearestExisting(in.file.DataDir)
	scratch, err := openUnnamed(dir, 0)
	if err != nil {
		in.fail("cannot write in %s: %v", dir, errors.Unwrap(err)).
			fix("make data_dir a directory that belongs to the user that runs walproxy, on a disk with room")
		return
	}
	defer scratch.Close()
	if checkSpace(in, dir) {
		checkFlush(in, dir, scratch)
	}
	if !in.file.Buffer.DirectIO {
		return
	}
	if direct, err := openUnnamed(dir, unix.O_DIRECT); err != nil {
		in.fail("%s refuses direct I/O: %v", dir, errors.Unwrap(err)).fix("set buffer.direct_io: false")
	} else {
		direct.Close()
	}
}

// nearestExisting finds the directory in which the proxy would create path.
func nearestExisting(path string) string {
	for {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}

// openUnnamed makes a file that vanishes with the process.
func openUnnamed(dir string, flags int) (*os.File, error) {
	file, err := os.OpenFile(dir, unix.O_TMPFILE|os.O_RDWR|flags, 0o600)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return file, err
	}
	name := filepath.Join(dir, "check-"+rand.Text()+disk.TempSuffix)
	defer func() { _ = os.Remove(name) }() // it may not have been created
	return os.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_RDWR|flags, 0o600)
}

// checkSpace reports whether there is room to measure a flush.
func checkSpace(in *inspection, dir string) bool {
	free, _, err := disk.Dir(dir).Space()
	if err != nil {
		in.fail("%v", err)
		return false
	}
	room := free + sizeOfFiles(filepath.Join(in.file.DataDir, "wal"))
	most := in.file.Buffer.MaxSize
	segment := in.stored.SegmentSize
	if segment == 0 {
		segment = defaultSegment
	}
	switch {
	case free < leastSegments*segment:
		in.fail("%s has only %s of disk space free; a full disk stops acknowledgements", dir, rounded(free)).
			fix("free some space, or move data_dir")
		return false
	case room < int64(most):
		in.warn("%s has disk space for %s of WAL, so slots and the archive lose WAL before buffer.max_size (%s)",
			dir, rounded(room), most).
			fix("set buffer.max_size to %s or less, or use a larger disk", rounded(room/10*8))
	default:
		in.ok("%s has disk space for %s of WAL, and buffer.max_size is %s", dir, rounded(room), most)
	}
	return true
}

func sizeOfFiles(dir string) (total int64) {
	entries, _ := os.ReadDir(dir) // a new proxy has none
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			total += info.Size()
		}
	}
	return total
}

// rounded cuts a size down to a number that a person would type.
func rounded(bytes int64) config.Size {
	for _, unit := range []int64{1 << 30, 1 << 20} {
		if bytes >= 4*unit {
			return config.Size(bytes - bytes%unit)
		}
	}
	return config.Size(bytes)
}

func checkFlush(in *inspection, dir string, scratch *os.File) {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) == nil && (stat.Type == unix.TMPFS_MAGIC || stat.Type == unix.RAMFS_MAGIC) {
		in.warn("%s is in memory, so acknowledged WAL does not survive a reboot", dir).fix("move data_dir to a disk")
	}
	median, err := measureFlush(scratch)
	in.flush = median
	switch {
	case err != nil:
		in.fail("cannot flush in %s: %v", dir, err).fix("repair the disk, or move data_dir")
	case median > slowFlush:
		in.warn("a flush takes %s, and synchronous commits wait for it", median.Round(100*time.Microsecond)).
			fix("move data_dir to a faster disk")
	default:
		in.ok("a flush takes %s", median.Round(time.Microsecond))
	}
}

// measureFlush overwrites allocated pages, as the proxy does, and returns the median time.
func measureFlush(file *os.File) (time.Duration, error) {
	flush := func(size int, offset int64) error {
		content := make([]byte, size)
		_, _ = rand.Read(content) // never fails; some disks skip zeros
		if _, err := file.WriteAt(content, offset); err != nil {
			return err
		}
		return unix.Fdatasync(int(file.Fd()))
	}
	if err := flush(flushSamples*flushBytes, 0); err != nil {
		return 0, err
	}
	var times []time.Duration
	began := time.Now()
	for len(times) == 0 || (len(times) < flushSamples && time.Since(began) < flushBudget) {
		start := time.Now()
		if err := flush(flushBytes, int64(len(times))*flushBytes); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}
