package test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestEveryDaemonOutlivesTheReaderOfItsLog(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	prefetch := testbed.Settings{"pgdata": primary.DataDir, "conninfo": primary.SuperuserConninfo()}
	for subcommand, daemon := range map[string]*testbed.Daemon{
		"run":      bed.Proxy("proxy", primary, testbed.Stopped()).Daemon,
		"tap":      bed.Tap("tap", primary, testbed.Stopped()).Daemon,
		"prefetch": bed.Daemon("prefetch", "prefetch", testbed.SetAll(prefetch), testbed.Stopped()),
	} {
		admin := bed.ReservePort()
		daemon.Settings["admin.listen"] = admin.Addr()
		daemon.WriteConfig()
		const intoBrokenPipe = `mkfifo "$0"; true <"$0" & exec 2>"$0"; wait; exec "$@"`
		process := bed.Spawn("piped-"+subcommand, []string{
			"/bin/sh", "-c", intoBrokenPipe, bed.Mkdir(subcommand+"-pipe") + "/log",
			bed.Walproxy(), subcommand, "--config", daemon.ConfigPath,
		})
		bed.Eventually(subcommand+" to answer", func() error {
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", admin.Addr())
			if err == nil {
				conn.Close()
			}
			return err
		})
		bed.WriteFile(daemon.ConfigPath, "nonsense: true")
		process.Signal(syscall.SIGHUP)
		bed.Until(subcommand+" to refuse the file, which it logs", func() bool {
			return strings.Contains(bed.ScrapeText(admin), "reload_failed 1")
		})
		process.Stop()
	}
}

func TestAnArchiveCommandsChildrenEndWithAProxyThatIsKilled(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	pidFile := bed.Mkdir("archive") + "/child"
	const hang = "(trap '' TERM; exec sleep 600) & echo $! >%s; wait # %%p"
	proxy := bed.Proxy("proxy", primary, testbed.Set("archive.command", fmt.Sprintf(hang, pidFile)))
	primary.SQL(testbed.Insert)
	primary.SwitchWAL()
	var child []byte
	bed.Until("the command's child", func() bool {
		child, _ = os.ReadFile(pidFile)
		return len(child) > 0
	})

	proxy.Signal(syscall.SIGKILL)

	bed.Until("the child to end", func() bool {
		command, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(child)) + "/cmdline")
		return len(command) == 0
	})
}
