package testbed

import (
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// From the kernel's fs/ext4/ext4.h.
const (
	ext4Shutdown        = 0x8004587D // EXT4_IOC_SHUTDOWN
	ext4WithoutFlushing = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH
)

// A VolatileDisk is a Disk that can lose power.
type VolatileDisk struct {
	*Disk
	image string
}

// VolatileDisk returns an ext4 file system on a loop device. It needs root.
func (b *Bed) VolatileDisk(name string, megabytes int) VolatileDisk {
	b.Helper()
	if os.Geteuid() != 0 {
		b.Fatalf("only root can make a disk that loses power")
	}
	d := VolatileDisk{b.Disk(name, 0), b.Path(name + ".ext4")}
	_, err := output(exec.Command("mkfs.ext4", "-q", "-m0", d.image, fmt.Sprint(megabytes, "M")))
	b.Must(err)
	b.Must(d.mount("-o", "loop", d.image))
	d.sync()
	return d
}

// LosePower kills the processes that are On the disk, and brings it back with
// only what had been flushed. Stop anything else that has files open on it,
// such as a tap, or start that On the disk too.
func (d VolatileDisk) LosePower() {
	b := d.bed
	b.Helper()
	for _, p := range b.processes {
		if p.disk == d.Disk {
			p.Kill()
		}
	}
	root, err := os.Open(d.Dir)
	b.Must(err)
	err = unix.IoctlSetPointerInt(int(root.Fd()), ext4Shutdown, ext4WithoutFlushing)
	root.Close()
	b.Must(os.NewSyscallError("shut down ext4", err))
	b.Must(d.unmount())
	b.Must(d.mount("-o", "loop", d.image))
}
