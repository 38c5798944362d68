package buffer

import (
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/clock"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/wal"
)

// These aliases let another module name each type that the API takes or returns.
type (
	// Layout is a cluster's SystemID, SegmentSize and PageSize, which initdb fixes.
	Layout = wal.Layout
	// History is a Timeline and the Forks at which its ancestors ended, oldest first.
	History = wal.History
	// Fork says that an ancestor Timeline ended At a position.
	Fork = wal.Fork

	// Ballot names one handover.
	Ballot = ballot.Ballot
	// Standing is the log's fence and promises: which upstreams it may acknowledge.
	Standing = ballot.Standing

	// Dir is the FS rooted at a directory of the real file system. Its Lock
	// method creates the directory and takes it for this process.
	Dir = disk.Dir
	// FS is one directory tree, through which a log does all its I/O.
	FS = disk.FS
	// File is an open file of an FS.
	File = disk.File
	// Mode says how an FS opens a file.
	Mode = disk.Mode
	// DamageError names a stored file that is missing or not what was written.
	DamageError = disk.DamageError
	// SyncError is what an FS returns for a failed flush.
	SyncError = disk.SyncError
	// Aside keeps the files that Repair changes or removes.
	Aside = disk.Aside

	// Clock tells the time with Now and waits for it with After.
	Clock = clock.Clock

	// IOTable counts I/O by who asked and what was done. The zero value is ready.
	IOTable = iostat.Table
	// IORow is one counter of an IOTable.
	IORow = iostat.Row
	// Who is the part of a program that asked for I/O. The zero value is a client.
	Who = iostat.Who
)

// The ways in which a log opens a file.
const (
	ModeRead        = disk.Read
	ModeWrite       = disk.Write
	ModeWriteDirect = disk.WriteDirect
	ModeCreate      = disk.Create
)

// NewAside keeps files in parent/name-N, with the first N that is free.
func NewAside(fsys FS, parent, name string) *Aside { return disk.NewAside(fsys, parent, name) }
