package testbed

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A SmallDisk is a Disk that can be filled.
type SmallDisk struct{ *Disk }

// SmallDisk returns a file system of this size. Without the right to mount
// one, it has no size, and Fill makes its processes' writes fail instead.
func (b *Bed) SmallDisk(name string, megabytes int) SmallDisk {
	b.Helper()
	d := SmallDisk{b.Disk(name, 0)}
	if os.Geteuid() != 0 || d.mount("-t", "tmpfs", "-o", fmt.Sprintf("size=%dm,mode=0700", megabytes), name) != nil {
		d.knobs.Fillable.Store(true)
	}
	return d
}

// QuotaDisk returns a disk on which Fill makes writes fail, while the file system still shows free space.
func (b *Bed) QuotaDisk(name string) SmallDisk {
	b.Helper()
	d := SmallDisk{b.Disk(name, 0)}
	d.knobs.Fillable.Store(true)
	return d
}

// Fill takes all free space, so that files can be overwritten but cannot grow.
func (d SmallDisk) Fill() {
	d.bed.Helper()
	d.knobs.Full.Store(true)
	if !d.mounted {
		return
	}
	ballast, err := os.OpenFile(d.Path("ballast"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	d.bed.Must(err)
	defer ballast.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = ballast.Write(block)
	}
	if !errors.Is(err, unix.ENOSPC) {
		d.bed.Must(err)
	}
}

// Free gives back what Fill took.
func (d SmallDisk) Free() {
	d.bed.Helper()
	d.knobs.Full.Store(false)
	d.bed.Must(os.RemoveAll(d.Path("ballast")))
}
