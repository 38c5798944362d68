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

	noBlock = -1
)

// directFile turns writes at any offset into the whole, aligned blocks that
// O_DIRECT demands. It remembers the last block written, so that appending
// reads each block once at most. One goroutine may use it at a time.
type directFile struct {
	osFile
	memory []byte // mapped, and so aligned; batch and last divide it
	batch  []byte
	last   []byte
	lastAt int64 // the offset of last in the file, or noBlock
}

func openDirect(path string) (File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_DIRECT, 0)
	if err != nil {
		return nil, explainDirect(err)
	}
	const size = directBatch + directBlock
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		file.Close()
		return nil, err
	}
	return &directFile{
		osFile: osFile{file},
		memory: memory,
		batch:  memory[:directBatch],
		last:   memory[directBatch:],
		lastAt: noBlock,
	}, nil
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
		f.lastAt = noBlock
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
	f.lastAt = noBlock
	if _, err := f.ReadAt(f.last, block); err != nil {
		return explainDirect(err)
	}
	f.lastAt = block
	return nil
}

func (f *directFile) Close() error {
	unmapErr := unix.Munmap(f.memory)
	closeErr := f.osFile.Close()
	return errors.Join(unmapErr, closeErr)
}

// CheckDirect tries a direct write in a directory.
func CheckDirect(fsys FS) error {
	const name = "direct" + TempSuffix
	file, err := fsys.Open(name, Create)
	if err != nil {
		return err
	}
	file.Close()
	file, err = fsys.Open(name, WriteDirect)
	if err == nil {
		_, err = file.WriteAt([]byte{0}, 0)
		file.Close()
	}
	removeErr := fsys.Remove(name) // whether or not the write worked
	return errors.Join(err, removeErr)
}
