package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	stagingDir = "archiving"
	// stopGrace lets a command finish at shutdown: a killed cp leaves half a file behind.
	stopGrace = 5 * time.Second
	// killGrace lies between SIGTERM and SIGKILL.
	killGrace = time.Second
	maxOutput = 4 << 10
)

// plainPath needs no quoting, whether or not the command puts quotes around it.
var plainPath = regexp.MustCompile(`^[\w./+:@-]+$`)

// command archives through a shell command, as PostgreSQL's archive_command does.
type command struct {
	text    string
	timeout time.Duration
	dir     disk.Dir
	logger  *zap.Logger
}

// claim clears away the copies that a crash left.
func (c *command) claim(context.Context, wal.Layout) error {
	return os.RemoveAll(c.dir.Path(stagingDir))
}

// put gives the command a copy. The log's own file may be recycled at
// buffer.max_size, and a command may move or change what it is given.
func (c *command) put(ctx context.Context, _ wal.Layout, f file) error {
	path, err := stage(c.dir.Path(stagingDir), f)
	if disk.IsFull(err) { // only archiving can free the disk
		path, err = stage(os.TempDir(), f)
	}
	if err != nil {
		return fmt.Errorf("copy it for archive.command: %w", err)
	}
	defer func() { _ = os.RemoveAll(filepath.Dir(path)) }() // or the next claim does
	shown := path
	if relative, err := filepath.Rel(string(c.dir), path); err == nil && !plainPath.MatchString(path) {
		shown = relative
	}
	return c.run(ctx, strings.NewReplacer("%%", "%", "%p", shown, "%f", f.name).Replace(c.text))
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

// run runs a line in a process group of its own. At the timeout, or stopGrace
// after ctx ends, the group gets SIGTERM, and killGrace later SIGKILL.
func (c *command) run(ctx context.Context, line string) error {
	limit, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	stopWatching := context.AfterFunc(ctx, func() {
		time.AfterFunc(stopGrace, func() { cancel(ctx.Err()) })
	})
	defer stopWatching()
	if c.timeout > 0 {
		timer := time.AfterFunc(c.timeout, func() { cancel(fmt.Errorf("timed out after %v", c.timeout)) })
		defer timer.Stop()
	}

	var output lastBytes
	cmd := exec.CommandContext(limit, "/bin/sh", "-c", line)
	cmd.Dir = string(c.dir)
	cmd.Stdout = &output
	cmd.Stderr = &output
	cmd.WaitDelay = killGrace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	runtime.LockOSThread() // the parent-death signal comes when the forking thread ends
	err := cmd.Run()
	runtime.UnlockOSThread()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) { // it succeeded, and left a child in the background
		return nil
	}
	if limit.Err() != nil && cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // fails if none of its children is left
		err = context.Cause(limit)
	}
	if len(output) > 0 { // kept out of the error, which /status shows to anyone
		c.logger.Warn("output of the failed archive.command", zap.ByteString("output", output))
	}
	return fmt.Errorf("archive.command failed: %w", err)
}

// lastBytes keeps the end of what is written to it.
type lastBytes []byte

func (b *lastBytes) Write(p []byte) (int, error) {
	*b = append(*b, p...)
	*b = (*b)[max(0, len(*b)-maxOutput):]
	return len(p), nil
}
