// Package knobs is the shared memory through which the testbed steers its
// faults command. A store takes effect on the very next system call or packet,
// and costs the delayed path nothing.
package knobs

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Disk steers the flushes and writes of every process on one disk.
type Disk struct {
	FlushDelay atomic.Int64 // nanoseconds
	Hold       atomic.Bool  // flushes wait until this is cleared
	Fail       atomic.Bool  // flushes fail with EIO
	Fillable   atomic.Bool  // trap writes too; read once, as a process starts
	Full       atomic.Bool  // writes that need space fail with ENOSPC

	Flushes atomic.Int64 // calls seen
	Held    atomic.Int64 // calls that arrived during a hold
}

// Link steers one TCP relay.
type Link struct {
	OneWayDelay atomic.Int64 // nanoseconds
	Stall       atomic.Bool  // connections stay open, but nothing moves
	StallBack   atomic.Bool  // likewise, but only for bytes from the target
	Cut         atomic.Bool  // connections are closed, new ones at once

	Listening  atomic.Bool
	Open       atomic.Int64 // connections now
	Accepted   atomic.Int64 // connections ever relayed
	ToTarget   atomic.Int64 // bytes
	FromTarget atomic.Int64 // bytes
}

// Map shares a T with every other process that maps path, creating the file if
// need be. The mapping lasts as long as the process.
func Map[T Disk | Link](path string) (*T, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size := os.Getpagesize()
	if err := file.Truncate(int64(size)); err != nil {
		return nil, err
	}
	page, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %s: %w", path, err)
	}
	return (*T)(unsafe.Pointer(&page[0])), nil
}
