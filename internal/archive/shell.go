package archive

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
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

// run runs the command for a file, in a tether's process group.
// At the timeout, or when ctx ends, the group gets SIGTERM, and the command killGrace to end in.
// After a failure the caller cuts the tether, for what the command has left behind.
//
// It returns the end of what the command wrote, which is fit to be shown. A failure quotes its last lines.
func (s shell) run(ctx context.Context, on subject, in *tether) (output string, err error) {
	if s.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, s.timeout, fmt.Errorf("timed out after %v", s.timeout))
		defer cancel()
	}
	var written lastBytes
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", s.line(on))
	cmd.Dir = string(s.dir)
	cmd.Stdout = &written
	cmd.Stderr = &written
	cmd.WaitDelay = killGrace
	in.tie(cmd)
	cmd.Cancel = func() error {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) // fails unless it has made a group of its own
		return in.signal(syscall.SIGTERM)
	}
	err = cmd.Run()
	output = presentable(written.text(), s.text, cmd.Environ())
	if err == nil || errors.Is(err, exec.ErrWaitDelay) { // it succeeded, and left a child in the background
		return output, nil
	}
	if ctx.Err() != nil && cmd.Process != nil {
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
