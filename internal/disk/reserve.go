package disk

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"math/bits"

	"golang.org/x/sys/unix"
)

// Reserve lets records be replaced on a full disk, any number of times.
//
// It is a few spare files. A record is written over one of them, and the two
// files swap names, so no space is ever let go for another writer to take. The
// first swap of each record leaves a spare that is too small to use again. So
// there must be one more spare than there are records.
type Reserve struct {
	Dir    Dir
	Spares []string
}

// Fill makes every spare large enough for a record of some size.
func (r Reserve) Fill(size int64) error {
	// A power of two, so that a record which grows seldom has the spares made again.
	size = min(int64(1)<<bits.Len64(uint64(size-1)), maxSmallFile)
	for _, spare := range r.Spares {
		if r.sizeOf(spare) >= size {
			continue
		}
		// An attempt that must fail would take the last free blocks from others while it lasts.
		if free, total, err := r.Dir.Space(); err == nil && total > 0 && free < size {
			return &fs.PathError{Op: "write", Path: r.Dir.Path(spare), Err: unix.ENOSPC}
		}
		content := make([]byte, size)
		_, _ = rand.Read(content) // which never fails; zeros might be stored in no space at all
		if err := WriteFile(r.Dir, spare, content); err != nil {
			return err
		}
	}
	return nil
}

// sizeOf is zero for a spare that cannot be used.
func (r Reserve) sizeOf(spare string) int64 {
	file, err := r.Dir.Open(spare, Write)
	if err != nil {
		return 0
	}
	defer file.Close()
	size, _ := file.Size()
	return size
}

// WriteRecord is the function of that name, which turns to the reserve if the disk is full.
func (r Reserve) WriteRecord(name string, value any) error {
	err := WriteRecord(r.Dir, name, value)
	if !IsFull(err) {
		return err
	}
	for _, spare := range r.Spares {
		size := r.sizeOf(spare)
		content, err := EncodeRecord(value, int(size))
		if err != nil {
			return err
		}
		if int64(len(content)) > size {
			continue
		}
		if err := r.swapIn(name, spare, content); err == nil || IsFailedSync(err) {
			return err
		}
		break
	}
	// A file system that copies on write needs free space even to overwrite, and NFS swaps no names.
	for _, spare := range r.Spares {
		_ = r.Dir.Remove(spare) // the write tells whether it was enough
	}
	return WriteRecord(r.Dir, name, value)
}

// swapIn replaces a file atomically and durably. What it replaces becomes the spare.
func (r Reserve) swapIn(name, spare string, content []byte) error {
	// Until the last swap is durable, a power loss could give the spare its old name back.
	if err := r.Dir.SyncDir("."); err != nil {
		return err
	}
	file, err := r.Dir.Open(spare, Write)
	if err != nil {
		return err
	}
	if err := fillAndClose(file, writing(content)); err != nil {
		return err
	}
	err = unix.Renameat2(unix.AT_FDCWD, r.Dir.Path(spare), unix.AT_FDCWD, r.Dir.Path(name), unix.RENAME_EXCHANGE)
	if errors.Is(err, fs.ErrNotExist) {
		err = r.Dir.Rename(spare, name)
	}
	if err != nil {
		return err
	}
	return r.Dir.SyncDir(".")
}
