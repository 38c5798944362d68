package disk

import (
	"errors"
	"fmt"
	"syscall"
)

// IsFull reports an error that freeing space will cure.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// SyncError is a failed flush of a file or a directory.
type SyncError struct {
	Err error
}

func (e *SyncError) Error() string { return e.Err.Error() }

func (e *SyncError) Unwrap() error { return e.Err }

// errFailedSync is never returned. It lets errors.Is ask each SyncError in a
// tree of errors, where errors.As would stop at the first.
var errFailedSync = errors.New("failed flush")

// Is serves IsFailedSync.
func (e *SyncError) Is(target error) bool { return target == errFailedSync && !IsFull(e.Err) }

// IsFailedSync reports an error from a flush, after which nothing is known
// about the bytes that it covered. It leaves a flush that met a full disk to
// IsFull, but no other error that is joined with a failed flush can hide it.
func IsFailedSync(err error) bool { return errors.Is(err, errFailedSync) }

// DamageError names a stored file that is missing or not what was written.
type DamageError struct {
	Path, Reason string
}

func (e *DamageError) Error() string { return fmt.Sprintf("%s is damaged: %s", e.Path, e.Reason) }

// Damaged returns a DamageError for a file.
func Damaged(fsys FS, name, format string, args ...any) error {
	return &DamageError{fsys.Path(name), fmt.Sprintf(format, args...)}
}

// IsDamage reports whether err is a DamageError.
func IsDamage(err error) bool {
	var damage *DamageError
	return errors.As(err, &damage)
}
