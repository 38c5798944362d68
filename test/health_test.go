package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// awaitHealth waits for `walproxy health` to end with a status, and to match each pattern.
func awaitHealth(bed *testbed.Bed, proxy *testbed.Proxy, want int, patterns ...string) {
	bed.Helper()
	bed.Eventually(fmt.Sprint("health to exit with ", want), func() error {
		screen, err := proxy.CLI("health")
		got := 0
		if exit := new(exec.ExitError); errors.As(err, &exit) {
			got = exit.ExitCode()
		}
		isMissing := func(pattern string) bool { return !regexp.MustCompile("(?m)" + pattern).MatchString(screen) }
		if got != want || slices.ContainsFunc(patterns, isMissing) || strings.Contains(screen, testbed.Password) {
			return fmt.Errorf("it exits with %d, and should match %q:\n%s", got, patterns, screen)
		}
		return nil
	})
}

// requireProblem requires `status` and `check` to give the same error, and the same step.
func requireProblem(bed *testbed.Bed, proxy *testbed.Proxy, problem, fix string) {
	bed.Helper()
	both := problem + `.*\n +fix: +.*` + fix
	bed.Eventually("a problem in the status", func() error {
		screen, err := proxy.CLI("status")
		if err == nil && !regexp.MustCompile(`(?m)^PROBLEM +.*`+both).MatchString(screen) {
			err = fmt.Errorf("nothing like %q in\n%s", both, screen)
		}
		return err
	})
	requireCheck(bed, proxy.Daemon, nil, "error +running +.*"+both)
}

func awaitVerdict(bed *testbed.Bed, proxy *testbed.Proxy, verdict string) {
	bed.Helper()
	bed.Until("the metrics to say "+verdict, func() bool {
		return bed.Scrape(proxy.Admin)[`walproxy_health{verdict="`+verdict+`"}`] == 1
	})
}

func TestHealthOfAGroup(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	g.startProxies(nil)
	behind := g.Connect(g.p3, "application_name=behind")
	behind.Stream(g.p3.CatchUp(g.primary).Confirmed.LSN)
	const settings = "select string_agg(name || setting, ',' order by seqno) from pg_file_settings"
	before := heir.SQL(settings)
	errorsBefore := strings.Count(g.primary.Log()+heir.Log(), "ERROR")

	g.primary.SQL("select pg_switch_wal()") // an idle primary at a segment's end has stalled nobody
	awaitHealth(g.Bed, g.p1, 0, `\ASOUND .*1 more proxy may fail`, "could go to "+heir.Addr(), `^behind +p3 `)
	awaitVerdict(g.Bed, g.p1, "sound")
	var group struct {
		CommitsWait bool `json:"commits_wait"`
		Spare       int
		Heirs       []string
		Standbys    []struct{ Proxy string }
	}
	g.Must(json.Unmarshal([]byte(requireCLI(g.Bed, g.p1, "sound", "health", "--json")), &group))
	if !group.CommitsWait || group.Spare != 1 || len(group.Heirs) != 1 || len(group.Standbys) != 1 {
		t.Errorf("--json gives %+v", group)
	}
	if heir.SQL(settings) != before || strings.Count(g.primary.Log()+heir.Log(), "ERROR") != errorsBefore {
		t.Errorf("a look has changed the heir, or put an error in a log:\n%s\n%s", g.primary.Log(), heir.Log())
	}
	requireFenced(g.Bed, false, g.proxies...)

	g.primary.Set("synchronous_standby_names", "")
	awaitHealth(g.Bed, g.p1, 2, `\AUNPROTECTED .*names no proxy`)
	g.primary.Set("synchronous_standby_names", anyTwoOfThree)

	g.p3.Stop()
	awaitHealth(g.Bed, g.p3, 1, `\ADEGRADED .*no proxy may fail`, "not through p3", "could go to "+heir.Addr())

	// It is still connected to the primary, and nothing shows whether it acknowledges.
	g.p2.Signal(syscall.SIGSTOP)
	awaitHealth(g.Bed, g.p1, 3, `\AUNKNOWN +commits hang unless`)
	g.p2.Kill()
	commit := startWaitingCommit(g.Bed, g.primary, "waits")
	awaitHealth(g.Bed, g.p1, 2, `\AHANGING .*missing: p2, p3`, "could go to no server", "needs 2 proxies")
	requireProblem(g.Bed, g.p1, "commits hang", "start or mend")
	awaitVerdict(g.Bed, g.p1, "hanging")
	requireStillWaiting(g.Bed, g.primary, commit)
}

func TestHealthAgreesWithTheDryRun(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	targeted := g.addStandby("targeted", testbed.Set("recovery_target_name", "never"))
	unlisted := g.addStandby("unlisted")
	shortList := []testbed.Option{followsAnyOf(g.primary, heir, targeted)}
	g.startProxies(ownOptions{"p2": shortList, "p3": shortList})

	awaitHealth(g.Bed, g.p1, 1, "could go to "+heir.Addr()+"$",
		targeted.Addr()+" could not take a handover: .*recovery_target_name",
		unlisted.Addr()+" could not take a handover: .*p2, p3 cannot log in")
	g.handOver(heir, "--dry-run")
	g.requireRefused(targeted, "recovery_target_name", "--dry-run")

	g.handOver(heir)
	requireProblem(g.Bed, g.p1, "upstream: fenced", "promote the standby")
	awaitHealth(g.Bed, g.p1, 2, `\AHANGING`, `^p3 .* fenced`)
	heir.Promote()
	requireFollowing(g.Bed, heir, g.proxies...)
	g.primary.SQL("set synchronous_commit = local; " + testbed.Insert) // which takes its standbys past the fork
	awaitHealth(g.Bed, g.p1, 1, `\ADEGRADED .* on `+heir.Addr(), g.primary.Addr()+" is a primary too",
		unlisted.Addr()+" could not take a handover: .*cannot take the WAL of")
	g.requireRefused(unlisted, "cannot take the WAL of", "--dry-run")
}

func TestStatusAndCheckAgreeOnWhatStopsALoneProxy(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	// A role that may only replicate, as the docs set it up.
	bed.WriteFile(filepath.Join(primary.DataDir, "pg_hba.conf"),
		"local all all trust\nhost replication all 127.0.0.1/32 scram-sha-256\n")
	primary.Reload()
	disk := bed.Disk("disk", 0)
	proxy := bed.Proxy("proxy", primary, testbed.On(disk))
	awaitHealth(bed, proxy, 2, `\AUNPROTECTED`)
	requireCLI(bed, proxy, `\Aupstream +streaming`, "status") // being asynchronous is no problem
	primary.MakeSynchronous("proxy")
	awaitHealth(bed, proxy, 0, `\ASOUND .*no proxy may fail`)

	primary.Set("synchronous_commit", "remote_apply")
	requireProblem(bed, proxy, "the primary has synchronous_commit = remote_apply", "own synchronous_standby_names")
	primary.Set("synchronous_commit", "on")

	primary.Set("synchronous_standby_names", "ANY 2 (proxy, other)")
	awaitHealth(bed, proxy, 3, "commits hang unless other")
	primary.Set("synchronous_standby_names", "proxy")

	disk.HoldFlushes()
	commit := startBlockedCommit(bed, primary)
	awaitHealth(bed, proxy, 2, `\AHANGING`, "PROBLEM +proxy has stopped acknowledging.*its disk")
	disk.ReleaseFlushes()
	bed.Must(commit.Wait())

	proxy.Settings["synchronous_standby_names"] = "ANY 1 (gone)"
	proxy.Reload()
	requireProblem(bed, proxy, "commits wait for a quorum.*missing: gone", "start the standbys")
	delete(proxy.Settings, "synchronous_standby_names")
	proxy.Reload()

	for range 2 {
		refusal := bed.Connect(proxy, "application_name=old").Ask("START_REPLICATION 0/100").Error
		requireError(bed, refusal, "58P01", "has already been removed")
	}
	requireProblem(bed, proxy, `client "old" .* refused 2 times`, "a proxy that keeps that WAL")

	proxy.Stop()
	awaitHealth(bed, proxy, 2, `\AHANGING .*missing: proxy`)
	requireCheck(bed, proxy.Daemon, nil, "warning +commits .*not running")
	primary.Kill()
	awaitHealth(bed, proxy, 3, `\AUNKNOWN`)
}

// requireDriftToBeNoticed takes the hook out of an attached cluster, and puts it back.
func (c *patroniCluster) requireDriftToBeNoticed(leader *patroniMember) {
	c.Helper()
	proxy := c.proxies[0]
	awaitHealth(c.Bed, proxy, 0, `\ASOUND`, "could go to 127")
	_, err := leader.call("PATCH", "/config", section{"postgresql": section{"pre_promote": nil}})
	c.Must(err)
	awaitHealth(c.Bed, proxy, 2, `\AUNPROTECTED .*pre_promote`)
	requireProblem(c.Bed, proxy, "pre_promote hook is gone", "walproxy patroni attach")
	c.attach()
	awaitHealth(c.Bed, proxy, 0, `\ASOUND`)
}

func TestMistakesOnTheCommandLinePassForNothingElse(t *testing.T) {
	bed := parallelBed(t)
	for _, words := range [][]string{{"health"}, {"health", "--jsn"}, {"health", "-c", bed.Path("missing.yaml")}} {
		_, err := bed.TryRun(bed.Walproxy(), words...)
		if exit := new(exec.ExitError); !errors.As(err, &exit) || exit.ExitCode() != 3 {
			t.Errorf("%v ends with %v, and not as unknown", words, err)
		}
	}
	nobody := testbed.Conninfo(bed.ReservePort())
	for _, command := range []string{"status", "resume", "join"} {
		_, err := bed.TryRun(bed.Walproxy(), command, "--proxy", nobody, "--proxy", nobody)
		requireFailure(bed, err, "one proxy at a time")
	}
}
