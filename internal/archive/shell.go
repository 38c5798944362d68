package archive

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/walproxy/walproxy/internal/disk"
)

// killGrace lies between SIGTERM and SIGKILL.
const killGrace = time.Second

// plainPath needs no quoting, whether or not the command puts quotes around it.
var plainPath = regexp.MustCompile(`^[\w./+:@-]+$`)

// shell is an operator's command, which runs in the data directory.
type shell struct {
	text    string
	timeout time.Duration
	dir     disk.Dir
}

// subject is the file that a command is run for.
type subject struct {
	path     string
	systemID uint64
}

// run runs the command for a file, in the given process group or, for 0, in a new one.
// At the timeout, or when ctx ends, the group gets SIGTERM, and killGrace later SIGKILL.
//
// It returns the end of what the command wrote, which is fit to be shown. A failure quotes its last lines.
func (s shell) run(ctx context.Context, on subject, group int) (output string, err error) {
	if s.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, s.timeout, fmt.Errorf("timed out after %v", s.timeout))
		defer cancel()
	}
	var written lastBytes
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", s.line(on))
	signal := func(sig syscall.Signal) error {
		if group != 0 {
			return syscall.Kill(-group, sig)
		}
		return syscall.Kill(-cmd.Process.Pid, sig)
	}
	cmd.Dir = string(s.dir)
	cmd.Stdout = &written
	cmd.Stderr = &written
	cmd.WaitDelay = killGrace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return signal(syscall.SIGTERM) }
	runtime.LockOSThread() // the parent-death signal comes when the forking thread ends
	err = cmd.Run()
	runtime.UnlockOSThread()
	output = presentable(written.text(), s.text, cmd.Environ())
	if err == nil || errors.Is(err, exec.ErrWaitDelay) { // it succeeded, and left a child in the background
		return output, nil
	}
	if ctx.Err() != nil && cmd.Process != nil {
		_ = signal(syscall.SIGKILL) // fails if none of its children is left
		err = context.Cause(ctx)
	}
	return output, withLastLines(err, output)
}

// line fills in the placeholders.
func (s shell) line(on subject) string {
	shown := on.path
	if relative, err := filepath.Rel(string(s.dir), on.path); err == nil && !plainPath.MatchString(on.path) {
		shown = relative
	}
	return strings.NewReplacer(
		"%%", "%",
		"%p", shown,
		"%f", filepath.Base(on.path),
		systemIDMark, strconv.FormatUint(on.systemID, 10),
	).Replace(s.text)
}

// runTethered is run for a command that may leave no child behind, even if the proxy is killed.
// The group's leader only waits for its input to close, and then kills the group.
func (s shell) runTethered(ctx context.Context, on subject) (output string, err error) {
	leader := exec.CommandContext(context.WithoutCancel(ctx), "/bin/sh", "-c", "trap '' TERM; read -r _; kill -KILL 0")
	leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	tether, err := leader.StdinPipe()
	if err != nil {
		return "", err
	}
	if err := leader.Start(); err != nil {
		return "", err
	}
	defer func() {
		_ = tether.Close()
		_ = leader.Wait() // it always dies of its own signal
	}()
	return s.run(ctx, on, leader.Process.Pid)
}
