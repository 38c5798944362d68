// Package simdisk is a disk.FS in memory that can lose power, for tests.
//
// It promises no more than Linux does. Until a file is flushed, each sector may
// hold any version written to it. Until a directory is flushed, each change to
// its names may be lost, though a rename is atomic. A failed flush leaves pages
// clean in the cache and absent from the disk.
//
// A Disk is for one goroutine, and does the same again for the same seed.
package simdisk

import (
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/disk"
)

// Op is a kind of call.
type Op string

// The calls that the hooks see.
const (
	Open    Op = "open"
	Create  Op = "create" // a file or a directory
	Read    Op = "read"
	Write   Op = "write"
	Grow    Op = "grow" // a write beyond the end of a file
	Sync    Op = "fdatasync"
	SyncDir Op = "sync"
	Rename  Op = "rename"
	Remove  Op = "remove"
)

// Disk implements disk.FS.
type Disk struct {
	// Before, if set, may fail a call, do other work first, or panic to stand for
	// a crash. A write that fails may have been done in part.
	Before func(op Op, name string) error
	// Synced, if set, runs in a flush that has done its work and has yet to return.
	Synced func(name string)
	// SectorSize, if set, gives a new file's unit of tearing in place of 512 bytes.
	SectorSize func(name string) int

	random        *rand.Rand
	names, stored map[string]*inode
	changes       []change
	openFiles     int
}

// change is a creation, a removal or a rename that is not yet durable.
type change struct {
	from, to string
	node     *inode
}

// New returns an empty disk.
func New(random *rand.Rand) *Disk {
	root := &inode{}
	return &Disk{random: random, names: map[string]*inode{".": root}, stored: map[string]*inode{".": root}}
}

func (d *Disk) before(op Op, name string) error {
	if d.Before != nil {
		if err := d.Before(op, name); err != nil {
			return failure(op, name, err)
		}
	}
	return nil
}

// failure is the error that disk.Dir would return.
func failure(op Op, name string, cause error) error {
	err := &fs.PathError{Op: string(op), Path: name, Err: cause}
	if op == Sync || op == SyncDir {
		return &disk.SyncError{Err: err}
	}
	return err
}

func missing(op Op, name string) error { return failure(op, name, fs.ErrNotExist) }

func parent(name string) string {
	if i := strings.LastIndexByte(name, '/'); i >= 0 {
		return name[:i]
	}
	return "."
}

func (c change) apply(names map[string]*inode) {
	delete(names, c.from)
	if c.to != "" {
		names[c.to] = c.node
	}
}

func (c change) overlaps(other change) bool {
	return other.touches(c.from) || other.touches(c.to)
}

func (c change) touches(name string) bool { return name != "" && (name == c.from || name == c.to) }

func (c change) isIn(dir string) bool {
	return (c.from != "" && parent(c.from) == dir) || (c.to != "" && parent(c.to) == dir)
}

func (d *Disk) change(op Op, c change) error {
	if c.to != "" && d.names[parent(c.to)] == nil {
		return missing(op, c.to)
	}
	c.apply(d.names)
	d.changes = append(d.changes, c)
	return nil
}

// Path implements disk.FS.
func (d *Disk) Path(name string) string { return name }

// Open implements disk.FS.
func (d *Disk) Open(name string, mode disk.Mode) (disk.File, error) {
	if mode == disk.Create {
		if err := d.create(name); err != nil {
			return nil, err
		}
	} else if err := d.before(Open, name); err != nil {
		return nil, err
	}
	node := d.names[name]
	if node == nil {
		return nil, missing(Open, name)
	}
	d.openFiles++
	return &file{disk: d, node: node, name: name, writable: mode != disk.Read, reported: node.reported}, nil
}

func (d *Disk) create(name string) error {
	if err := d.before(Create, name); err != nil {
		return err
	}
	node := &inode{sector: 512}
	if d.SectorSize != nil {
		node.sector = d.SectorSize(name)
	}
	return d.change(Create, change{to: name, node: node})
}

// MakeDir implements disk.FS.
func (d *Disk) MakeDir(name string) error {
	if d.names[name] != nil {
		return nil
	}
	if err := d.MakeDir(parent(name)); err != nil {
		return err
	}
	if err := d.before(Create, name); err != nil {
		return err
	}
	return d.change(Create, change{to: name, node: &inode{}})
}

// Rename implements disk.FS, for files.
func (d *Disk) Rename(from, to string) error { return d.move(Rename, from, to) }

// Remove implements disk.FS, for files.
func (d *Disk) Remove(name string) error { return d.move(Remove, name, "") }

func (d *Disk) move(op Op, from, to string) error {
	if err := d.before(op, from); err != nil {
		return err
	}
	node := d.names[from]
	if node == nil {
		return missing(op, from)
	}
	return d.change(op, change{from, to, node})
}

// SyncDir implements disk.FS.
func (d *Disk) SyncDir(name string) error {
	if err := d.before(SyncDir, name); err != nil {
		return err
	}
	if d.names[name] == nil {
		return missing(SyncDir, name)
	}
	// A change takes with it the earlier ones to the same names.
	var room [8]change
	due := room[:0]
	for i := len(d.changes) - 1; i >= 0; i-- {
		if c := d.changes[i]; c.isIn(name) || slices.ContainsFunc(due, c.overlaps) {
			due = append(due, c)
			d.changes = slices.Delete(d.changes, i, i+1)
		}
	}
	for _, c := range slices.Backward(due) {
		c.apply(d.stored)
	}
	return nil
}

// List implements disk.FS.
func (d *Disk) List(dir string) ([]string, error) {
	if d.names[dir] == nil {
		return nil, missing(Open, dir)
	}
	names := make([]string, 0, len(d.names))
	for name := range d.names {
		if name != "." && parent(name) == dir {
			names = append(names, path.Base(name))
		}
	}
	slices.Sort(names)
	return names, nil
}

// OpenFiles is how many files were opened since the last crash and not closed.
func (d *Disk) OpenFiles() int { return d.openFiles }

// Stored returns the content that has reached the disk under a durable name, or
// nil. Changing it damages the disk beneath the cache.
func (d *Disk) Stored(name string) []byte {
	if node := d.stored[name]; node != nil {
		return node.stored
	}
	return nil
}

// Crash ends the process, whose files must not be used again. The cache
// survives, except for some of the pages that a failed flush left clean.
func (d *Disk) Crash() {
	d.openFiles = 0
	for _, node := range sorted(d.names, func(node *inode) bool { return node.failures > 0 }) {
		node.evict(d.random)
	}
}

// PowerLoss keeps what was flushed and a random part of the rest.
func (d *Disk) PowerLoss() {
	var lost []change
	for _, c := range d.changes {
		if d.random.IntN(2) == 0 || slices.ContainsFunc(lost, c.overlaps) {
			lost = append(lost, c)
		} else {
			c.apply(d.stored)
		}
	}
	maps.DeleteFunc(d.stored, func(name string, _ *inode) bool { return !d.isReachable(name) })
	isAtRisk := func(node *inode) bool { return node.failures > 0 || slices.Contains(node.dirty, true) }
	for _, node := range sorted(d.stored, isAtRisk) {
		node.losePower(d.random)
	}
	d.names = maps.Clone(d.stored)
	d.changes = nil
	d.openFiles = 0
}

func (d *Disk) isReachable(name string) bool {
	return name == "." || (d.stored[name] != nil && d.isReachable(parent(name)))
}

// sorted picks files in an order that a seed can repeat.
func sorted(names map[string]*inode, pick func(*inode) bool) []*inode {
	var picked []string
	for name, node := range names {
		if pick(node) {
			picked = append(picked, name)
		}
	}
	slices.Sort(picked)
	nodes := make([]*inode, len(picked))
	for i, name := range picked {
		nodes[i] = names[name]
	}
	return nodes
}
