package archive

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"syscall"
	"time"
)

// leaderScript waits for its input to close, and then kills its group.
//
// Before that it kills the strays: children that have moved to a group of their own, as timeout(1) does.
// They are still in the session, and have the tether's label. One that has left the
// session is a daemon, such as gpg-agent, which other commands may be using.
const leaderScript = `
trap '' HUP INT TERM
read -r _
read -r _ _ _ _ _ session _ </proc/$$/stat
environs=/dev/null
for stat in $(grep -ls ") . [0-9]* [0-9]* $session " /proc/[0-9]*/stat); do
	environs="$environs ${stat%/stat}/environ"
done
for environ in $(grep -lsF "WALPROXY_TETHER=($$)" $environs); do
	pid=${environ#/proc/}
	pid=${pid%/environ}
	kill -KILL "-$pid" "$pid"
done
kill -KILL 0
`

// longestSearch bounds the search for strays, since reading /proc can hang on a process that does.
const longestSearch = 5 * time.Second

// tether is a process group that ends with the proxy, even if that is killed.
type tether struct {
	leader *exec.Cmd
	input  io.Closer
}

func newTether(ctx context.Context) (*tether, error) {
	leader := exec.CommandContext(context.WithoutCancel(ctx), "/bin/sh", "-c", leaderScript)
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

// tie makes a command start in the group, and with the label.
func (t *tether) tie(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: t.group()}
	cmd.Env = append(cmd.Environ(), fmt.Sprintf("WALPROXY_TETHER=(%d)", t.group()))
}

// signal fails only if nothing is left of the group.
func (t *tether) signal(signal syscall.Signal) error { return syscall.Kill(-t.group(), signal) }

// cut kills the group and its strays.
func (t *tether) cut() {
	killGroup := func() { _ = t.signal(syscall.SIGKILL) }
	defer time.AfterFunc(longestSearch, killGroup).Stop()
	_ = t.input.Close()
	_ = t.leader.Wait() // it always dies of a signal
	killGroup()         // in case that was not its own
}
