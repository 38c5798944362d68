package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	stagingDir = "archiving"
	// stopGrace lets a command finish at shutdown: a killed cp leaves half a file behind.
	stopGrace = 5 * time.Second
)

// command archives through a shell command, as PostgreSQL's archive_command does.
type command struct {
	shell  shell
	logger *zap.Logger
	// busy keeps to one file at a time, even while a gap is being filled.
	busy sync.Mutex
	// children may be nil. It outlasts a run that succeeds, since a tool may leave a helper for the next.
	children *tether
}

// claim clears away the copies that a crash left.
func (c *command) claim(context.Context, wal.Layout) error {
	c.busy.Lock()
	defer c.busy.Unlock()
	return os.RemoveAll(c.shell.dir.Path(stagingDir))
}

// put gives the command a copy. The log's own file may be recycled at
// buffer.max_size, and a command may move or change what it is given.
func (c *command) put(ctx context.Context, layout wal.Layout, f file) error {
	c.busy.Lock()
	defer c.busy.Unlock()
	path, err := stage(c.shell.dir.Path(stagingDir), f)
	if disk.IsFull(err) { // only archiving can free the disk
		path, err = stage(os.TempDir(), f)
	}
	if err != nil {
		return fmt.Errorf("copy it for archive.command: %w", err)
	}
	defer func() { _ = os.RemoveAll(filepath.Dir(path)) }() // or the next claim does
	return c.run(ctx, subject{path, layout.SystemID})
}

// stage copies a file under its own name, which backup tools go by. The
// directory is new, so a command that outlived a crash cannot read half a copy.
func stage(parent string, f file) (path string, err error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "walproxy-")
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, f.name)
	if err := writeCopy(path, f); err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return path, nil
}

func writeCopy(path string, f file) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = writeChunks(out, f)
	return errors.Join(err, out.Close())
}

func writeChunks(out io.Writer, f file) error {
	buf := buffers.Get().(*[maxFrame]byte)
	defer buffers.Put(buf)
	for chunk := range f.chunks() {
		p, err := f.readChunk(buf[:], chunk)
		if err != nil {
			return err
		}
		if _, err := out.Write(p); err != nil {
			return err
		}
	}
	return nil
}

// run lets the command go on for stopGrace after ctx ends. It needs busy.
func (c *command) run(ctx context.Context, on subject) error {
	limit, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	stopWatching := context.AfterFunc(ctx, func() {
		time.AfterFunc(stopGrace, func() { cancel(ctx.Err()) })
	})
	defer stopWatching()
	if c.children == nil {
		children, err := newTether(ctx)
		if err != nil {
			return fmt.Errorf("start archive.command: %w", err)
		}
		c.children = children
	}
	output, err := c.shell.run(limit, on, c.children)
	if err == nil {
		return nil
	}
	c.endChildren()
	if output != "" {
		c.logger.Warn("output of the failed archive.command", zap.String("output", output))
	}
	return fmt.Errorf("archive.command failed: %w", err)
}

// endChildren kills whatever the command has left running. No run may be under way.
func (c *command) endChildren() {
	if c.children != nil {
		c.children.cut()
		c.children = nil
	}
}
