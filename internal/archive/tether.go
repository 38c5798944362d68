package archive

import (
	"context"
	"io"
	"os/exec"
	"syscall"
)

// tether is a process group that ends with the proxy, even if that is killed.
// Its leader only waits for its input to close, and then kills the group.
type tether struct {
	leader *exec.Cmd
	input  io.Closer
}

func newTether(ctx context.Context) (*tether, error) {
	leader := exec.CommandContext(context.WithoutCancel(ctx), "/bin/sh", "-c", "trap '' TERM; read -r _; kill -KILL 0")
	leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := leader.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := leader.Start(); err != nil {
		return nil, err
	}
	return &tether{leader: leader, input: input}, nil
}

func (t *tether) group() int { return t.leader.Process.Pid }

// signal fails only if nothing is left of the group.
func (t *tether) signal(signal syscall.Signal) error { return syscall.Kill(-t.group(), signal) }

// cut kills the group.
func (t *tether) cut() {
	_ = t.signal(syscall.SIGKILL)
	_ = t.input.Close()
	_ = t.leader.Wait() // it always dies of a signal
}
