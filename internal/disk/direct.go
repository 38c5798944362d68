package disk

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// directBlock satisfies the alignment that any common device asks for.
	directBlock = 4096
	directBatch = 256 << 10
)

// directFile turns writes at any offset into the whole, aligned blocks that
// O_DIRECT demands. It remembers the last block written, so that appending
// reads each block once at most. One goroutine may use it at a time.
type directFile struct {
	osFile
	memory []byte
	batch  []byte
	last   []byte
	lastAt int64
}

func openDirect(path string) (File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_DIRECT, 0)
	if err != nil {
		return nil, explainDirect(err)
	}
	memory, err := unix.Mmap(-1, 0, directBatch+directBlock, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		file.Close()
		return nil, err
	}
	return &directFile{osFile{file}, memory, memory[:directBatch], memory[directBatch:], -1}, nil
}

func explainDirect(err error) error {
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("this file system refuses direct I/O (O_DIRECT); turn buffer.direct_io off: %w", err)
	}
	return err
}

// WriteAt keeps the bytes before offset. The rest of its last block becomes
// zeros, unless the write began in that block: it is for appending and erasing.
func (f *directFile) WriteAt(p []byte, offset int64) (int, error) {
	for written := 0; written < len(p); {
		at := offset + int64(written)
		start := at &^ (directBlock - 1)
		lead := int(at - start)
		n := min(len(p)-written, directBatch-lead)
		batch := f.batch[:(lead+n+directBlock-1)&^(directBlock-1)]
		clear(batch[len(batch)-directBlock:])
		if lead > 0 {
			if err := f.load(start); err != nil {
				return written, err
			}
			copy(batch, f.last)
		}
		copy(batch[lead:], p[written:written+n])
		f.lastAt = -1
		if _, err := f.osFile.WriteAt(batch, start); err != nil {
			return written, explainDirect(err)
		}
		copy(f.last, batch[len(batch)-directBlock:])
		f.lastAt = start + int64(len(batch)) - directBlock
		written += n
	}
	return len(p), nil
}

func (f *directFile) load(block int64) error {
	if f.lastAt == block {
		return nil
	}
	f.lastAt = -1
	if _, err := f.ReadAt(f.last, block); err != nil {
		return explainDirect(err)
	}
	f.lastAt = block
	return nil
}

func (f *directFile) Close() error {
	return errors.Join(unix.Munmap(f.memory), f.osFile.Close())
}

// CheckDirect tries a direct write in a directory.
func CheckDirect(fsys FS) error {
	const name = "direct" + TempSuffix
	file, err := fsys.Open(name, Create)
	if err != nil {
		return err
	}
	file.Close()
	if file, err = fsys.Open(name, WriteDirect); err == nil {
		_, err = file.WriteAt([]byte{0}, 0)
		file.Close()
	}
	return errors.Join(err, fsys.Remove(name))
}
