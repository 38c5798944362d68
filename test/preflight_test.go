package test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestPreflightDerivesTheNeed(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	g.startProxies(nil)
	settings := standbySettings(heir)

	for rule, need := range map[string]int{
		anyTwoOfThree:                 2,
		`any 2 ("P1", P2, p3)`:        2,
		"FIRST 2 (p1, p2, p3)":        2,
		"3 (p1, p2, p3)":              1,
		"ANY 1 (p1, p2, p3)":          3,
		"p1, p2, p3":                  3,
		"ANY 2 (p1, p2, p3, heir)":    2,
		"ANY 2 (p1, p2, p3, another)": 3,
	} {
		heir.Set("synchronous_standby_names", rule)
		requireMatch(g.Bed, g.handOver(heir, "--dry-run"), fmt.Sprintf("can go ahead: .* it needs %d$", need))
		if need > 1 {
			tooLow := fmt.Sprint("--need=", need-1)
			g.requireRefused(heir, fmt.Sprintf("synchronous_standby_names.* needs %d", need), tooLow)
		}
	}
	for _, namesNoProxy := range []string{"", "another"} {
		heir.Set("synchronous_standby_names", namesNoProxy)
		requireMatch(g.Bed, g.handOver(heir, "--dry-run"), "it needs 3$")
	}

	// Leaving a proxy off the command line does not lower the need.
	heir.Set("synchronous_standby_names", "ANY 1 (p1, p2, p3)")
	_, err := tryHandover(g.Bed, heir, []testbed.Endpoint{g.p1, g.p2})
	requireFailure(g.Bed, err, "only 2 of the 3 proxies needed")
	g.p1.Kill()
	g.requireRefused(heir, "only 2 of the 3 proxies needed")

	g.primary.SQL(testbed.Insert)
	if now := standbySettings(heir); now != settings || g.p2.Status().Promise != 0 {
		t.Errorf("a preflight has left a promise, or changed the settings from\n%s\nto\n%s", settings, now)
	}
}

func TestDryRunFailsIfTooFewProxiesCanReachTheHeir(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	fromP2 := g.Link(heir, 0)
	g.startProxies(ownOptions{"p1": {followsAnyOf(g.primary)}, "p2": {followsAnyOf(g.primary, fromP2)}})
	const walsenders = "select array_agg(pid order by pid) from pg_stat_replication where sync_state = 'quorum'"
	connected := g.primary.SQL(walsenders)

	requireMatch(g.Bed, g.handOver(heir, "--dry-run"), "warning: "+g.p1.Addr()+" cannot log in.*upstream.conninfo")
	fromP2.Cut()
	g.requireRefused(heir, "only 1 of the 2 proxies that the promoted standby needs", "--dry-run")
	if now := g.primary.SQL(walsenders); now != connected || shownBallot(g.Bed, heir) != 0 {
		t.Errorf("a dry run has left a ballot, or changed the walsenders from %s to %s", connected, now)
	}

	// A real handover goes on, since the way may open later.
	requireMatch(g.Bed, g.handOver(heir), "WARNING: commits that wait for the proxies will hang")
	heir.Promote()
	fromP2.Restore()
	heir.SQL(testbed.Insert)
}

func TestPreflightRefusesAnHeirThatCannotTakeTheWAL(t *testing.T) {
	g := newGroup(parallelBed(t))
	heir := g.addStandby("heir")
	g.startProxies(nil)
	g.feed.Cut()
	g.primary.SQL(insertRow("only on the proxies"))
	g.primary.Kill()

	// Replay has reached neither target.
	for name, target := range map[string]string{"recovery_target_lsn": "F/0", "recovery_target_xid": "4000000"} {
		heir.Settings[name] = target
		heir.Restart()
		g.requireRefused(heir, name+" set.*nothing was fenced")
		delete(heir.Settings, name)
	}
	heir.Restart()

	if g.Version() >= 17 {
		heir.Set("allow_alter_system", "off")
		g.requireRefused(heir, "allow_alter_system is off; nothing was fenced")
		heir.Set("allow_alter_system", nil)
	}

	autoConf := filepath.Join(heir.DataDir, "postgresql.auto.conf")
	g.Must(os.Mkdir(autoConf+".tmp", 0o755)) // where ALTER SYSTEM writes first
	g.requireRefused(heir, "ALTER SYSTEM fails.*nothing was fenced")
	g.Must(os.Remove(autoConf + ".tmp"))

	conf := string(readFile(g.Bed, heir.DataDir, "postgresql.conf"))
	g.WriteFile(filepath.Join(heir.DataDir, "postgresql.conf"), conf+"this line is no setting\n")
	g.requireRefused(heir, "prevents a reload; nothing was fenced")
	heir.Reload()

	g.handOver(heir)
	heir.Promote()
	requireRows(g.Bed, heir, "only on the proxies", 1)
}

func TestCheckLogsInToTheGroup(t *testing.T) {
	g := newGroup(parallelBed(t))
	g.startProxies(nil)
	groupOf := func(members ...testbed.Endpoint) testbed.Settings {
		return testbed.Settings{"group.conninfo": testbed.MultiHostConninfo(members)}
	}
	requireCheck(g.Bed, g.p1.Daemon, nil, `ok +group .* is the proxy "p1"`, `ok +group .* is the proxy "p3"`)

	down := g.ReservePort()
	requireCheck(g.Bed, g.p1.Daemon, groupOf(g.p1, g.p2, down), "warning +group +"+down.Addr())

	stranger := g.Proxy("stranger", g.Primary("other", testbed.OtherCluster()), handoverAdmin)
	notAdmin := g.Proxy("plain", g.primary)
	requireCheck(g.Bed, g.p1.Daemon, groupOf(g.p1, g.Link(g.p1, 0), stranger, notAdmin),
		`error +group .* both have the name "p1"`,
		"error +group +"+stranger.Addr()+" is a proxy of another cluster",
		"error +group +"+notAdmin.Addr()+".*admin")
}

func TestDryRunWaitsForAnHeirThatIsFurtherThanAnotherStandby(t *testing.T) {
	bed := parallelBed(t)
	primary := quickPrimary(bed, "primary")
	near := bed.Standby("near", primary)
	far := bed.Standby("far", primary, keepWAL)
	toFar := bed.Link(far, 0)
	proxy := bed.Proxy("proxy", primary, quickAdmin(bed), followsAnyOf(primary, near, toFar))
	proxy.WaitFor("a vote", isVoting)
	toFar.SetRoundTrip(200 * time.Millisecond)

	// A busy machine may fail a try, but none would pass if the near standby ended the wait.
	bed.Eventually("a dry run to pass", func() error {
		_, err := tryHandover(bed, far, []testbed.Endpoint{proxy}, "--dry-run")
		return err
	})
}
