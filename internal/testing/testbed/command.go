package testbed

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Run runs a program to its end as the servers' user, and returns its standard
// output, trimmed. A bare name is one of PostgreSQL's programs.
func (b *Bed) Run(program string, args ...string) string {
	b.Helper()
	stdout, err := b.TryRun(program, args...)
	b.Must(err)
	return stdout
}

// TryRun is Run for a program that may fail. The error quotes its standard
// error, and wraps an *exec.ExitError.
func (b *Bed) TryRun(program string, args ...string) (string, error) {
	b.Helper()
	return b.runWithInput("", b.locate(program), args...)
}

func (b *Bed) runWithInput(input, path string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := b.command(ctx, path, args...)
	cmd.Stdin = strings.NewReader(input)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second

	runtime.LockOSThread() // see launch
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", filepath.Base(path), err, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

func (b *Bed) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = b.Dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: b.space.owner, Pdeathsig: syscall.SIGKILL}
	// The developer's own PG* variables and ~/.postgresql must not reach a test.
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "PG") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, "HOME="+b.Dir, "LC_ALL=C", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// launch starts cmd, and returns a channel that is closed once it has ended.
func launch(cmd *exec.Cmd) (<-chan struct{}, error) {
	started, ended := make(chan error), make(chan struct{})
	go func() {
		defer close(ended)
		// The parent-death signal comes when the forking thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in cmd.ProcessState
		}
	}()
	return ended, <-started
}
