package test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const anyTwoOfThree = "ANY 2 (p1, p2, p3)"

// quickPrimary is cheap to log in to, and so are its standbys. Proxies that look for an heir log in again and again.
func quickPrimary(bed *testbed.Bed, name string, options ...testbed.Option) *testbed.Postgres {
	bed.Helper()
	primary := bed.Primary(name, append(options, smallSegments)...)
	primary.SQL(fmt.Sprintf("alter role %s password '%s'", testbed.User, cheapVerifier(bed)))
	return primary
}

// quickAdmin is handoverAdmin with a login that is as cheap.
func quickAdmin(bed *testbed.Bed) testbed.Option {
	return testbed.Set("users", testbed.Users(testbed.Settings{"admin": true, "password": cheapVerifier(bed)}))
}

// A group is the recommended layout: three proxies under ANY 2, their primary, and its standbys.
type group struct {
	*testbed.Bed
	primary *testbed.Postgres
	// feed is the way from the standbys to the primary.
	feed *testbed.Link
	// hosts is what each proxy lists in upstream.conninfo, unless it is given others.
	hosts      []testbed.Endpoint
	proxies    []*testbed.Proxy
	p1, p2, p3 *testbed.Proxy
}

// newGroup starts the primary. Standbys come next, and then startProxies.
func newGroup(bed *testbed.Bed) *group {
	bed.Helper()
	primary := quickPrimary(bed, "primary")
	return &group{Bed: bed, primary: primary, feed: bed.Link(primary, 0), hosts: []testbed.Endpoint{primary}}
}

// addStandby starts a standby that will wait for the group once it is promoted, and lists it in hosts.
func (g *group) addStandby(name string, options ...testbed.Option) *testbed.Postgres {
	g.Helper()
	defaults := []testbed.Option{keepWAL, testbed.Set("synchronous_standby_names", anyTwoOfThree)}
	standby := g.Standby(name, g.feed, append(defaults, options...)...)
	g.hosts = append(g.hosts, standby)
	return standby
}

// ownOptions are the options that one proxy or another has beyond the group's, by its name.
type ownOptions map[string][]testbed.Option

// startProxies returns once all three vote, and the primary's commits wait for two of them.
func (g *group) startProxies(own ownOptions) {
	g.Helper()
	for _, name := range []string{"p1", "p2", "p3"} {
		options := []testbed.Option{quickAdmin(g.Bed), followsAnyOf(g.hosts...), testbed.Stopped()}
		g.proxies = append(g.proxies, g.Proxy(name, g.primary, append(options, own[name]...)...))
	}
	g.p1, g.p2, g.p3 = g.proxies[0], g.proxies[1], g.proxies[2]
	for _, proxy := range g.proxies {
		if _, decided := proxy.Settings["group.conninfo"]; !decided {
			proxy.Settings["group.conninfo"] = testbed.MultiHostConninfo([]testbed.Endpoint{g.p1, g.p2, g.p3})
		}
		proxy.Launch()
	}
	for _, proxy := range g.proxies {
		proxy.WaitReady()
		proxy.WaitFor("a vote", isVoting)
	}
	g.primary.Set("synchronous_standby_names", anyTwoOfThree)
	g.primary.SQL("checkpoint") // backends learn from the checkpointer that they must wait
	g.primary.WaitFor("select count(*) = 3 from pg_stat_replication where sync_state = 'quorum'")
}

func isVoting(s testbed.Status) bool { return isStreaming(s) && !s.Learner }

// tryHandOver runs `walproxy handover --config`, which needs no word of the proxies or of --need.
func (g *group) tryHandOver(heir *testbed.Postgres, flags ...string) (string, error) {
	g.Helper()
	return g.TryRun(g.Walproxy(), g.handoverArgv(heir, flags...)...)
}

func (g *group) handoverArgv(heir *testbed.Postgres, flags ...string) []string {
	return handoverArgv(heir, nil, append(flags, "--config", g.p3.ConfigPath)...)
}

func (g *group) handOver(heir *testbed.Postgres, flags ...string) string {
	g.Helper()
	return g.Run(g.Walproxy(), g.handoverArgv(heir, flags...)...)
}

// requireRefused requires a handover to fail for a reason, and to have fenced none of the proxies that run.
func (g *group) requireRefused(heir *testbed.Postgres, reason string, flags ...string) {
	g.Helper()
	_, err := g.tryHandOver(heir, flags...)
	requireFailure(g.Bed, err, reason)
	for _, proxy := range g.proxies {
		if proxy.Running() {
			requireFenced(g.Bed, false, proxy)
		}
	}
}

// requireFollowing requires proxies to vote for a new primary, and to count no commit as lost.
func requireFollowing(bed *testbed.Bed, primary *testbed.Postgres, proxies ...*testbed.Proxy) {
	bed.Helper()
	goal := primary.Barrier()
	for _, proxy := range proxies {
		primary.WaitFor(fmt.Sprintf(`select count(*) > 0 from pg_stat_replication
			where application_name = '%s' and flush_lsn >= '%s'`, proxy.Name, goal))
		if s := proxy.WaitFor("a vote", isVoting); s.LostCommits != 0 {
			bed.Fatalf("%s counts lost commits: %+v", proxy.Name, s)
		}
	}
}

func insertRow(value string) string { return fmt.Sprintf("insert into t values ('%s')", value) }

func requireRows(bed *testbed.Bed, server *testbed.Postgres, value string, want int) {
	bed.Helper()
	if got := server.SQL(fmt.Sprintf("select count(*) from t where v = '%s'", value)); got != fmt.Sprint(want) {
		bed.Fatalf("%s has %s rows of %q, want %d", server.Name, got, value, want)
	}
}

func requireReceipts(bed *testbed.Bed, load *receipts, server *testbed.Postgres) {
	bed.Helper()
	if missing := load.missingFrom(server.SuperuserConninfo()); missing != "0" {
		bed.Fatalf("%s lacks %s of the %d commits that returned", server.Name, missing, load.total())
	}
}

// startWaitingCommit is startBlockedCommit for a row, by a client that never gives up.
func startWaitingCommit(bed *testbed.Bed, server *testbed.Postgres, value string) *testbed.Process {
	bed.Helper()
	client := bed.Spawn("commit-on-"+server.Name, []string{"psql", "-Xc", insertRow(value), server.SuperuserConninfo()})
	server.WaitFor("select count(*) = 1 from pg_stat_activity where wait_event = 'SyncRep'")
	return client
}

// requireStillWaiting also asks the server, since a commit that is over takes a moment to say so.
func requireStillWaiting(bed *testbed.Bed, server *testbed.Postgres, commit *testbed.Process) {
	bed.Helper()
	if server.SQL("select count(*) from pg_stat_activity where wait_event = 'SyncRep'") != "1" || !commit.Running() {
		bed.Fatalf("a commit on %s has returned", server.Name)
	}
}

// waitForProbes waits until a proxy has come through a link so often that it has acted on what it found there.
func waitForProbes(bed *testbed.Bed, link *testbed.Link) {
	bed.Helper()
	goal := link.Connections() + 3
	bed.Until("a proxy to probe a host again and again", func() bool { return link.Connections() >= goal })
}

func shownBallot(bed *testbed.Bed, server *testbed.Postgres) (ballot uint64) {
	bed.Helper()
	shown := server.SQL("select coalesce(nullif(current_setting('walproxy.ballot', true), ''), '0')")
	_, err := fmt.Sscan(shown, &ballot)
	bed.Must(err)
	return ballot
}

// requireSetAside requires the proxy's latest loss to have a verdict, and its directory to hold a row.
func requireSetAside(bed *testbed.Bed, proxy *testbed.Proxy, verdict, value string) {
	bed.Helper()
	losses := proxy.Status().Losses
	if len(losses) == 0 || losses[len(losses)-1].Verdict != verdict {
		bed.Fatalf("want a loss with the verdict %q on %s, got %+v", verdict, proxy.Name, losses)
	}
	dir := losses[len(losses)-1].Directory
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(proxy.DataDir, dir)
	}
	files, err := os.ReadDir(dir)
	bed.Must(err)
	for _, file := range files {
		if bytes.Contains(readFile(bed, dir, file.Name()), []byte(value)) {
			return
		}
	}
	bed.Fatalf("no file in %s holds %q", dir, value)
}
