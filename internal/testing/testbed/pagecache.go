package testbed

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

// StandbyOnRealDisk is Standby with files that can leave the page cache.
func (b *Bed) StandbyOnRealDisk(name string, upstream Endpoint, opts ...Option) *Postgres {
	b.Helper()
	dir := b.RealDiskDir(name)
	backup := b.BaseBackup(name+"-backup", upstream)
	b.CopyDir(backup, dir)
	b.Must(os.RemoveAll(backup))
	return b.Standby(name, upstream, append([]Option{Data(dir), Set("fsync", "off")}, opts...)...)
}

// Evict drops the tables and indexes of a data directory from the page cache.
func (b *Bed) Evict(dataDir string) {
	b.Helper()
	b.eachRelationFile(dataDir, func(file *os.File) error {
		return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	})
}

// Warm brings them in, with nothing left to write back.
func (b *Bed) Warm(dataDir string) {
	b.Helper()
	b.eachRelationFile(dataDir, func(file *os.File) error {
		_, err := io.Copy(io.Discard, file)
		return err
	})
}

func (b *Bed) eachRelationFile(dataDir string, use func(*os.File) error) {
	b.Helper()
	for _, dir := range []string{"base", "pg_tblspc"} {
		b.Must(filepath.WalkDir(filepath.Join(dataDir, dir), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer file.Close()
			// Dirty pages cannot be dropped. Unlike fsync, this does not wait for the journal.
			if err := unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT); err != nil {
				return err
			}
			return use(file)
		}))
	}
}

// CachedBlocks lists a file's 8 kB blocks that begin in the page cache.
func (b *Bed) CachedBlocks(path string) (blocks []int) {
	b.Helper()
	file, err := os.Open(path)
	b.Must(err)
	defer file.Close()
	info, err := file.Stat()
	b.Must(err)
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	b.Must(err)
	defer func() { b.Must(unix.Munmap(mapped)) }()
	resident := make([]byte, len(mapped)/os.Getpagesize()+1)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])),
		uintptr(len(mapped)), uintptr(unsafe.Pointer(&resident[0])))
	if errno != 0 {
		b.Must(errno)
	}
	for block := range len(mapped) / 8192 {
		if resident[block*8192/os.Getpagesize()]&1 != 0 {
			blocks = append(blocks, block)
		}
	}
	return blocks
}
