package test

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func archivedKey(name string) string { return "main/wal/" + name + ".zst" }

// restoreFromArchive returns the file and the exit status of `walproxy restore`.
func restoreFromArchive(bed *testbed.Bed, proxy *testbed.Proxy, name string) ([]byte, int) {
	bed.Helper()
	dir := bed.Mkdir("restored")
	_, err := proxy.CLI("restore", name, filepath.Join(dir, "RECOVERYXLOG"))
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		return nil, exit.ExitCode()
	}
	bed.Must(err)
	return readFile(bed, dir, "RECOVERYXLOG"), 0
}

func requireRestoreStatus(bed *testbed.Bed, proxy *testbed.Proxy, name string, want int) {
	bed.Helper()
	if _, got := restoreFromArchive(bed, proxy, name); got != want {
		bed.Errorf("restoring %s exited %d, want %d", name, got, want)
	}
}

func requireArchiveMetrics(bed *testbed.Bed, proxy *testbed.Proxy, want ...string) {
	bed.Helper()
	metrics, err := proxy.Get("/metrics")
	bed.Must(err)
	for _, line := range want {
		if !strings.Contains(metrics, "\nwalproxy_archive_"+line) {
			bed.Errorf("/metrics lacks walproxy_archive_%s", line)
		}
	}
}

func requireArchiveFindings(bed *testbed.Bed, proxy *testbed.Proxy, want ...string) {
	bed.Helper()
	report, _ := proxy.CLI("check") // it fails if it finds an error
	for _, finding := range want {
		if !strings.Contains(strings.Join(strings.Fields(report), " "), finding) {
			bed.Errorf("check does not say %q:\n%s", finding, report)
		}
	}
}

// requireRecoveredRows runs a point-in-time recovery of a data directory to its promotion.
func requireRecoveredRows(bed *testbed.Bed, dir string, settings testbed.Settings, want string) {
	bed.Helper()
	bed.WriteFile(filepath.Join(dir, "recovery.signal"), "")
	server := bed.Primary(filepath.Base(dir), testbed.Data(dir), testbed.SetAll(settings),
		testbed.Set("recovery_target_action", "promote"))
	server.WaitFor("select not pg_is_in_recovery()")
	if got := server.SQL("select string_agg(v, ' ' order by v) from t"); got != want {
		bed.Errorf("%s has the rows %q, want %q", server.Name, got, want)
	}
	server.Stop()
}
