package test

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// requireRefusal starts a process that must exit with an error that matches pattern.
func requireRefusal(bed *testbed.Bed, process *testbed.Process, pattern string) {
	bed.Helper()
	process.Launch()
	if process.Wait() <= 0 {
		bed.Errorf("%s did not exit with an error", process.Name)
	}
	process.WaitForLog(pattern)
}

func TestWrongConfigNamesTheCause(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", testbed.Stopped())
	taken := bed.Link(primary, 0)

	for name, c := range map[string]struct {
		settings testbed.Settings
		cause    string
	}{
		"unknown_key":  {testbed.Settings{"buffer.memry": "64MB"}, "memry"},
		"bad_size":     {testbed.Settings{"buffer.memory": "plenty"}, `buffer\.memory`},
		"bad_mode":     {testbed.Settings{"upstream.tap_mode": "sometimes"}, "tap_mode"},
		"bad_conninfo": {testbed.Settings{"upstream.conninfo": "host='unclosed"}, "conninfo"},
		"no_upstream":  {testbed.Settings{"upstream.conninfo": nil}, "conninfo"},
		"no_data_dir":  {testbed.Settings{"data_dir": nil}, "data_dir"},
		"no_users":     {testbed.Settings{"users": nil}, "users"},
		"no_password": {
			testbed.Settings{"users": testbed.Users(testbed.Settings{"password": ""})},
			"needs a password",
		},
		"no_certificate": {
			testbed.Settings{"tls.cert_file": bed.Path("absent.crt"), "tls.key_file": bed.Path("absent.key")},
			`absent\.crt`,
		},
		"file_for_dir": {testbed.Settings{"data_dir": bed.WriteFile("plain-file", "")}, "plain-file"},
		"port_in_use":  {testbed.Settings{"listen": taken.Addr()}, taken.Addr() + ".*in use"},
	} {
		requireRefusal(bed, bed.Proxy(name, primary, testbed.SetAll(c.settings), testbed.Stopped()).Process, c.cause)
	}

	requireRefusal(bed, bed.Tap("open-tap", primary, testbed.Set("users", nil), testbed.Stopped()).Process, "users")
	lostTap := bed.Tap("lost-tap", primary, testbed.Set("wal_dir", bed.Path("nowhere")), testbed.Stopped())
	requireRefusal(bed, lostTap.Process, "nowhere")

	_, err := bed.TryRun(bed.Walproxy(), "run", "--config", bed.Path("absent.yaml"))
	requireFailure(bed, err, `absent\.yaml`)
	_, err = bed.TryRun(bed.Walproxy(), "run", "--config", bed.WriteFile("broken.yaml", "users: [\n"))
	requireFailure(bed, err, `broken\.yaml`)
}

func TestSecondProcessOnOneDataDir(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	proxy := bed.Proxy("proxy", primary)
	stream := bed.Connect(proxy).Stream(proxy.CatchUp(primary).Confirmed.LSN)

	second := bed.Proxy("second", primary, testbed.Data(proxy.DataDir), testbed.Stopped())
	requireRefusal(bed, second.Process, proxy.DataDir+".*another walproxy")

	stream.ReadTo(primary.WriteWAL(1))
	requireSameSegments(bed, primary, proxy.WALDir())
}
