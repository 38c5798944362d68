package test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var unfixedFinding = regexp.MustCompile(`(?m)^(warning|error) .*\n([^ ]|$)`)

// requireCheck runs `walproxy check` with some settings changed. Each pattern
// must match a line, and the exit status must agree with the patterns.
func requireCheck(bed *testbed.Bed, daemon *testbed.Daemon, changes testbed.Settings, patterns ...string) string {
	bed.Helper()
	original := maps.Clone(daemon.Settings)
	maps.Copy(daemon.Settings, changes)
	daemon.WriteConfig()
	report, err := daemon.CLI("check")
	daemon.Settings = original

	wantError := false
	for _, pattern := range patterns {
		wantError = wantError || strings.HasPrefix(pattern, "error")
		if !regexp.MustCompile("(?m)^" + pattern).MatchString(report) {
			bed.Errorf("no line like %q in\n%s\n%v", pattern, report, err)
		}
	}
	var exit *exec.ExitError
	if wantError && (!errors.As(err, &exit) || exit.ExitCode() != 1) || !wantError && err != nil {
		bed.Errorf("the check ended with %v, after\n%s", err, report)
	}
	if strings.Contains(report, testbed.Password) || unfixedFinding.MatchString(report) {
		bed.Errorf("the report has a password, or a problem without a fix:\n%s", report)
	}
	return report
}

func describeTree(bed *testbed.Bed, dir string) string {
	bed.Helper()
	var tree strings.Builder
	bed.Must(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			fmt.Fprintln(&tree, path, info.Size(), info.ModTime())
		}
		return err
	}))
	return tree.String()
}

func TestCheckChangesNothingAndKnowsItsProxy(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, testbed.Set("max_slot_wal_keep_size", "1GB"))
	tap := bed.Tap("tap", primary)
	home := bed.Mkdir("home")
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(tap), testbed.Data(home+"/not/yet"), testbed.Stopped(),
		testbed.Set("buffer.max_size", "32MB"))

	before := describeTree(bed, home)
	report := requireCheck(bed, proxy.Daemon, nil, "ok +upstream .*a primary",
		"ok +slot .*will be created", "ok +tap ", "ok +disk .*disk space")
	if regexp.MustCompile(`(?m)^warning +(slot|commits|tap|upstream|access|listen) `).MatchString(report) {
		t.Errorf("a sound cluster got warnings:\n%s", report)
	}
	slots := primary.SQL("select count(*) from pg_replication_slots")
	if slots != "0" || describeTree(bed, home) != before {
		t.Errorf("the check left %s slots and\n%s", slots, describeTree(bed, home))
	}
	requireCheck(bed, tap.Daemon, nil, "ok +wal_dir ")
	requireCheck(bed, tap.Daemon, testbed.Settings{"wal_dir": home}, "error +wal_dir .*no WAL segment")

	proxy.Start()
	primary.MakeSynchronous("proxy")
	walsender := primary.Walsenders()[0]
	requireCheck(bed, proxy.Daemon, nil, "ok +config .*running", "ok +slot .*exists",
		"ok +commits .*is in the primary's")
	requireCheck(bed, proxy.Daemon, testbed.Settings{"data_dir": home + "/second"},
		"warning +slot .*in use", "warning +listen .*in use")
	cascade := bed.Proxy("cascade", proxy, testbed.Stopped())
	requireCheck(bed, cascade.Daemon, nil, "ok +upstream .*a walproxy")
	primary.SQL(testbed.Insert)
	primary.WaitFor(fmt.Sprintf("select count(*) = 1 from pg_stat_replication where pid = %d", walsender))

	proxy.Stop()
	other := bed.Primary("other", smallSegments, testbed.OtherCluster())
	before = describeTree(bed, home)
	requireCheck(bed, proxy.Daemon, testbed.Settings{"upstream.conninfo": testbed.Conninfo(other)},
		"error +upstream .*another cluster")
	requireCheck(bed, proxy.Daemon, testbed.Settings{"upstream.tap": bed.Tap("othertap", other).Addr()},
		"error +tap .*another cluster")
	mixed := testbed.MultiHostConninfo([]testbed.Endpoint{primary, other})
	requireCheck(bed, cascade.Daemon, testbed.Settings{"upstream.conninfo": mixed},
		"error +upstream .*different clusters")
	if after := describeTree(bed, home); after != before {
		t.Errorf("the check changed data_dir from\n%s\nto\n%s", before, after)
	}
}

func TestCheckSaysWhatToFix(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, testbed.SetAll(testbed.Settings{
		"max_replication_slots": 2,
		"wal_sync_method":       "open_datasync",
		"wal_level":             "logical",
	}))
	primary.SQL("create role plain login password '" + testbed.Password + "'")
	nobody := bed.ReservePort()
	proxy := bed.Proxy("proxy", primary, testbed.Stopped()).Daemon
	conninfo := func(extra ...string) testbed.Settings {
		return testbed.Settings{"upstream.conninfo": testbed.Conninfo(primary, extra...)}
	}

	requireCheck(bed, proxy, testbed.Settings{
		"upstream.conninfo":         testbed.MultiHostConninfo([]testbed.Endpoint{nobody, primary}),
		"buffer.max_size":           "1000TB",
		"synchronous_standby_names": "a",
		"listen":                    fmt.Sprint(":", int(bed.ReservePort())),
	}, "warning +upstream .*"+nobody.Addr(), "warning +slot +max_slot_wal_keep_size", "warning +disk .*buffer.max_size",
		"warning +commits .*has a quorum", "warning +access .*without TLS")
	requireCheck(bed, proxy, conninfo("password=wrong"), "error +upstream .*password authentication failed",
		" +fix: correct the user and password")
	requireCheck(bed, proxy, conninfo("user=plain"), "error +upstream ", " +fix: ALTER ROLE plain REPLICATION")
	requireCheck(bed, proxy, conninfo("sslmode=require"), "error +upstream .*TLS", " +fix: make sslmode")
	requireCheck(bed, proxy, testbed.Settings{
		"upstream.tap":  nobody.Addr(),
		"data_dir":      proxy.ConfigPath + "/below-a-file",
		"tls.cert_file": proxy.ConfigPath,
		"tls.key_file":  proxy.ConfigPath,
		"users":         testbed.Users(testbed.Settings{"password": "another", "passthrough": true}),
	}, "error +tap .*"+nobody.Addr(), "warning +tap .*open_datasync",
		"error +disk +cannot write", "error +access +tls.cert_file", "error +passthrough ")

	primary.SQL("select pg_create_physical_replication_slot('physical')")
	primary.SQL("select pg_create_logical_replication_slot('logical', 'pgoutput')")
	primary.SQL("alter role plain set synchronous_commit = remote_apply")
	requireCheck(bed, proxy, nil, "error +slot .*no room", "warning +commits +role plain .*remote_apply")
	primary.Settings["synchronous_commit"] = "remote_apply"
	primary.Set("synchronous_standby_names", "any 1 (PROXY, b)")
	requireCheck(bed, proxy, testbed.Settings{"upstream.slot": "logical"}, "error +slot .*logical slot",
		"error +commits +the primary .*remote_apply")

	// A role that may only replicate.
	bed.WriteFile(filepath.Join(primary.DataDir, "pg_hba.conf"),
		"local all all trust\nhost replication all 127.0.0.1/32 scram-sha-256\n")
	primary.Reload()
	requireCheck(bed, proxy, nil, "warning +slot +cannot tell", "warning +slot +max_slot_wal_keep_size",
		"error +commits .*remote_apply")
	existing := "ok +slot .*exists"
	if bed.Version() < 15 {
		existing = "warning +slot +cannot tell"
	}
	requireCheck(bed, proxy, testbed.Settings{"upstream.slot": "physical", "synchronous_standby_names": "a"}, existing)

	proxy.Settings["upstream.slott"] = "typo"
	proxy.WriteConfig()
	_, err := proxy.CLI("check")
	requireFailure(bed, err, `line \d+: upstream.slott: unknown key; did you mean slot`)

	_, err = bed.TryRun(bed.Walproxy(), "check", "--config", bed.WriteFile("prefetch.yaml", "pgdata: /nowhere"))
	requireFailure(bed, err, "is for `walproxy prefetch`")

	delete(proxy.Settings, "upstream.slott")
	proxy.WriteConfig()
	slowCheck := bed.Spawn("slowcheck", []string{bed.Walproxy(), "check", "--config", proxy.ConfigPath},
		testbed.On(bed.Disk("slower", 12*time.Millisecond)))
	slowCheck.WaitForLog("warning +disk +a flush takes")
}
