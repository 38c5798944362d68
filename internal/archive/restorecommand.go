package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// maxRestores is how many commands run at once: one for the segment being read, and one for the next.
	maxRestores = 2
	// exitNotFound is what cp, pgBackRest and Barman exit with for a file that they lack.
	exitNotFound = 1
	// A command may have this many segments' worth of files beside %p, such as a packed copy.
	maxWritten        = 3
	sizeCheckInterval = 100 * time.Millisecond
)

// restoreCommand gets segments from a backup tool's archive, as PostgreSQL's restore_command does.
type restoreCommand struct {
	shell   shell
	running *semaphore.Weighted
}

func newRestoreCommand(s shell) *restoreCommand {
	return &restoreCommand{shell: s, running: semaphore.NewWeighted(maxRestores)}
}

// open returns a checked segment in a file with no name, whose space is freed when it is closed.
// A missing segment gives ErrNotFound, and a wrong one a disk.DamageError.
func (r *restoreCommand) open(ctx context.Context, layout wal.Layout, name string) (*os.File, error) {
	if err := r.running.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.running.Release(1)
	scratch, err := newScratch(r.shell.dir, layout)
	if err != nil {
		return nil, fmt.Errorf("make room for archive.restore_command: %w", err)
	}
	defer func() { _ = os.RemoveAll(scratch) }() // or the next start does

	path := filepath.Join(scratch, name)
	if err := r.run(ctx, subject{path, layout.SystemID}, maxWritten*layout.SegmentSize); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO would block
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("archive.restore_command exited 0 for %s, and wrote nothing to %%p", name)
	} else if err != nil {
		return nil, err
	}
	if err := checkSegment(f, layout, name); err != nil {
		f.Close()
		return nil, &disk.DamageError{Path: name + " from archive.restore_command", Reason: err.Error()}
	}
	return f, nil
}

// find is open for a caller that only asks whether the segment is there.
func (r *restoreCommand) find(ctx context.Context, layout wal.Layout, name string) error {
	f, err := r.open(ctx, layout, name)
	if err != nil {
		return err
	}
	return f.Close()
}

func (r *restoreCommand) run(ctx context.Context, on subject, sizeLimit int64) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for backoff.Sleep(ctx, sizeCheckInterval) {
			if sizeOfFiles(filepath.Dir(on.path)) > sizeLimit {
				cancel(fmt.Errorf("it wrote more than %d bytes", sizeLimit))
			}
		}
	}()
	children, err := newTether(ctx)
	if err != nil {
		return fmt.Errorf("start archive.restore_command: %w", err)
	}
	defer children.cut() // none may go on writing the file
	output, err := r.shell.run(ctx, on, children)
	name := filepath.Base(on.path)
	var exit *exec.ExitError
	if errors.As(err, &exit) && exit.ExitCode() == exitNotFound {
		return withLastLines(fmt.Errorf("%s is %w, says archive.restore_command", name, ErrNotFound), output)
	} else if err != nil {
		return fmt.Errorf("archive.restore_command failed for %s: %w", name, err)
	}
	return nil
}

// sizeOfFiles passes over what it cannot read, since the command renames and removes files meanwhile.
func sizeOfFiles(dir string) (size int64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}
