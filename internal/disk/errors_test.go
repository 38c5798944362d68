package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"testing"
)

func TestIsFailedSync(t *testing.T) {
	failed := &SyncError{syscall.EIO}
	full := &SyncError{syscall.ENOSPC}
	other := &fs.PathError{Op: "write", Path: "mark", Err: syscall.EIO}
	for name, c := range map[string]struct {
		err              error
		failedSync, full bool
	}{
		"no error":                     {nil, false, false},
		"a failed write":               {other, false, false},
		"a failed flush":               {failed, true, false},
		"wrapped":                      {fmt.Errorf("storing: %w", failed), true, false},
		"a flush on a full disk":       {full, false, true},
		"a flush over quota":           {&SyncError{syscall.EDQUOT}, false, true},
		"joined after another error":   {errors.Join(other, failed), true, false},
		"joined with a full disk":      {errors.Join(syscall.ENOSPC, failed), true, true},
		"joined after a full flush":    {errors.Join(full, failed), true, true},
		"a full flush joined to other": {errors.Join(other, full), false, true},
	} {
		if IsFailedSync(c.err) != c.failedSync || IsFull(c.err) != c.full {
			t.Errorf("%s: failed flush %t, full %t", name, IsFailedSync(c.err), IsFull(c.err))
		}
	}
}

// Linux refuses to flush a pipe, or a directory of /proc.
func TestTheRealFileSystemReportsFailedFlushes(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	defer writer.Close()
	if err := (osFile{writer}).Sync(); !IsFailedSync(err) {
		t.Errorf("a file gives %v", err)
	}
	if err := Dir("/proc").SyncDir("."); !IsFailedSync(err) {
		t.Errorf("a directory gives %v", err)
	}
	if err := Dir(t.TempDir()).SyncDir("missing"); err == nil || IsFailedSync(err) {
		t.Errorf("a flush that was never tried gives %v", err)
	}
}
