package archive

import (
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/disk"
)

// leaveChild runs a command that leaves a child under a wrapper, and returns the file with its pid.
func leaveChild(t *testing.T, in *tether, wrapper string) (pidFile string) {
	t.Helper()
	dir := disk.Dir(t.TempDir())
	text := wrapper + ` sh -c 'echo $$ >child; exec sleep 600' >/dev/null 2>&1 &
		until [ -s child ]; do sleep 0.01; done`
	_, err := shell{text: text, dir: dir}.run(t.Context(), subject{}, in)
	must(t, err)
	return dir.Path("child")
}

// wantAlive stops the process afterwards.
func wantAlive(t *testing.T, pidFile string) {
	t.Helper()
	pid := readPID(t, pidFile)
	if hasEnded(pid) {
		t.Fatal("the process was killed")
	}
	must(t, syscall.Kill(pid, syscall.SIGKILL))
}

func TestATetherEndsItsOwnStraysAndNoDaemon(t *testing.T) {
	t.Parallel()
	ours, err := newTether(t.Context())
	must(t, err)
	other, err := newTether(t.Context())
	must(t, err)
	defer other.cut()
	stray := leaveChild(t, ours, "timeout 600")
	daemon := leaveChild(t, ours, "setsid")
	othersStray := leaveChild(t, other, "timeout 600")

	ours.cut()

	awaitEnd(t, stray)
	wantAlive(t, daemon)
	wantAlive(t, othersStray)
}

func TestATetherWhoseLeaderWasKilledStillEndsItsGroup(t *testing.T) {
	t.Parallel()
	children, err := newTether(t.Context())
	must(t, err)
	child := leaveChild(t, children, "")
	must(t, children.leader.Process.Kill())

	children.cut()

	awaitEnd(t, child)
}
