package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/testing/testbed/knobs"
)

const diskSuffix = ".disk"

// A Disk is a directory, and control over every fsync and fdatasync of the
// processes that are started On it.
type Disk struct {
	Dir string

	bed       *Bed
	knobs     *knobs.Disk
	knobsPath string
	mounted   bool
}

// Disk returns a disk on which each flush takes flushDelay longer. Scratch
// space is usually memory, so that is then the whole of its latency.
func (b *Bed) Disk(name string, flushDelay time.Duration) *Disk {
	b.Helper()
	d := &Disk{Dir: b.Mkdir(name + diskSuffix), bed: b, knobsPath: b.WriteFile(name+".knobs", "")}
	var err error
	d.knobs, err = knobs.Map[knobs.Disk](d.knobsPath)
	b.Must(err)
	d.SetFlushDelay(flushDelay)
	b.disks = append(b.disks, d)
	return d
}

// Path names a file on the disk.
func (d *Disk) Path(name string) string { return filepath.Join(d.Dir, name) }

// SetFlushDelay changes the delay of flushes that begin from now on.
func (d *Disk) SetFlushDelay(delay time.Duration) { d.knobs.FlushDelay.Store(int64(delay)) }

// HoldFlushes keeps callers inside their flushes until ReleaseFlushes.
func (d *Disk) HoldFlushes() {
	d.knobs.Held.Store(0)
	d.knobs.Hold.Store(true)
}

// WaitForHeldFlush waits until a flush has begun since HoldFlushes.
func (d *Disk) WaitForHeldFlush() {
	d.bed.Helper()
	d.bed.Until("a flush to be held", func() bool { return d.knobs.Held.Load() > 0 })
}

// ReleaseFlushes lets held flushes, and later ones, go on.
func (d *Disk) ReleaseFlushes() { d.knobs.Hold.Store(false) }

// FailFlushes sets whether flushes, held ones included, fail with EIO.
func (d *Disk) FailFlushes(fail bool) { d.knobs.Fail.Store(fail) }

// Flushes returns how many flushes have begun.
func (d *Disk) Flushes() int64 { return d.knobs.Flushes.Load() }

// sync makes all that is on the disk durable.
func (d *Disk) sync() {
	d.bed.Helper()
	if !d.mounted {
		return
	}
	root, err := os.Open(d.Dir)
	d.bed.Must(err)
	defer root.Close()
	d.bed.Must(unix.Syncfs(int(root.Fd())))
}

func (d *Disk) mount(args ...string) error {
	if _, err := output(exec.Command("mount", append(args, d.Dir)...)); err != nil {
		return err
	}
	d.mounted = true
	return d.bed.space.handOver(d.Dir)
}

// unmount tries again while killed processes are still closing their files.
func (d *Disk) unmount() error {
	if !d.mounted {
		return nil
	}
	d.mounted = false
	return retry(func() error { return os.NewSyscallError("unmount "+d.Dir, unix.Unmount(d.Dir, 0)) })
}
