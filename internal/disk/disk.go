// Package disk is the seam between stored state and the file system, so that a
// simulation can tear writes and cut the power.
package disk

import "io"

// Mode says how to open a file.
type Mode int

const (
	// Read opens an existing file for reading.
	Read Mode = iota
	// Write opens an existing file for reading and writing.
	Write
	// WriteDirect is Write past the page cache.
	WriteDirect
	// Create makes an empty file, replacing any other, for reading and writing.
	Create
)

// FS is one directory tree; names are relative to its root and use slashes.
// Content is durable after File.Sync, and names after SyncDir. A write within
// one 512-byte sector is atomic, as PostgreSQL assumes for pg_control.
// Both kinds of flush fail with a SyncError.
type FS interface {
	Open(name string, mode Mode) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	// MakeDir creates a directory unless it exists.
	MakeDir(name string) error
	SyncDir(name string) error
	// List returns a directory's names in order.
	List(name string) ([]string, error)
	// Path gives a name as an operator should see it.
	Path(name string) string
}

// File is an open file. Sync covers writes made through any File of the same
// name, and reports a failed write-back once to each.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
	Size() (int64, error)
}
