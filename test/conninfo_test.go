package test

import (
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// dropStreams makes the proxies that stream from some servers connect again.
func dropStreams(servers ...*testbed.Postgres) {
	for _, server := range servers {
		server.SQL("select pg_terminate_backend(pid) from pg_stat_replication where application_name = 'proxy'")
	}
}

func waitForStream(server *testbed.Postgres, name string) {
	server.WaitFor("select count(*) = 1 from " + testbed.Streams + " where application_name = '" + name + "'")
}

func TestTargetSessionAttrsChoosesAmongHosts(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL)
	standby := bed.Standby("standby", primary, keepWAL)
	asking := func(target string) string {
		return testbed.MultiHostConninfo([]testbed.Endpoint{primary, standby}, "target_session_attrs="+target)
	}
	proxy := bed.Proxy("proxy", primary, testbed.Set("upstream.conninfo", asking("standby")))
	waitForStream(standby, "proxy")
	requireCheck(bed, proxy.Daemon, nil, "warning +config .*target_session_attrs makes the proxy follow a standby")
	ask := func(target string) {
		proxy.Settings["upstream.conninfo"] = asking(target)
		reloadBySocket(bed, proxy)
		standby.CatchUp(primary)
		dropStreams(primary, standby)
	}
	for _, step := range []struct {
		target string
		want   *testbed.Postgres
	}{{"read-write", primary}, {"read-only", standby}, {"any", primary}} {
		ask(step.target)
		waitForStream(step.want, "proxy")
	}

	t.Log("a primary that stops matching")
	primary.Set("default_transaction_read_only", "on")
	ask("read-write")
	waitForUpstreamError(bed, proxy, "is read-only, and target_session_attrs is read-write.*is in recovery")
	requireCheck(bed, proxy.Daemon, nil, "error +upstream .*is read-only, and target_session_attrs")
	ask("primary")
	waitForStream(primary, "proxy")

	t.Log("a promotion counts, though its host is not wanted")
	ask("standby")
	waitForStream(standby, "proxy")
	standby.Promote()
	waitForUpstreamError(bed, proxy, "was deposed.*is not a standby")
	proxy.Settings["upstream.conninfo"] = asking("prefer-standby")
	proxy.Reload()
	waitForStream(standby, "proxy")
}

func TestAStandbyLiftsNoFenceThatAwaitsABallot(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL)
	rogue := bed.Standby("rogue", primary, keepWAL)
	cascaded := bed.Standby("cascaded", rogue, keepWAL)
	link := bed.Link(cascaded, 0)
	hosts := testbed.MultiHostConninfo([]testbed.Endpoint{link, primary, rogue}, "target_session_attrs=prefer-standby")
	proxy := bed.Proxy("proxy", primary, testbed.Set("upstream.conninfo", hosts))
	bed.Run("psql", "-X", "-h", proxy.DataDir, "-p", "5432", "-c", "FENCE 1 4096")

	rogue.CatchUp(primary)
	rogue.Promote()
	rogue.SQL(testbed.Insert)
	cascaded.CatchUp(rogue)
	waitForProbes(bed, link)
	requireFenced(bed, true, proxy)
}

func TestAnAddressThatMovesBehindAPooler(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL)
	standby := bed.Standby("standby", primary, keepWAL)
	pooler := bed.Pooler(primary, "postgres")
	pasted := testbed.Conninfo(pooler, "dbname=postgres target_session_attrs=read-write application_name=proxy")
	proxy := bed.Proxy("proxy", pooler, testbed.SetAll(testbed.Settings{
		"upstream.conninfo":         pasted,
		"upstream.application_name": nil,
		"users":                     testbed.Users(testbed.Settings{"admin": true, "passthrough": true}),
	}))
	primary.MakeSynchronous("proxy")
	primary.SQL("alter role " + testbed.User + " set synchronous_commit = remote_apply")
	requireCheck(bed, proxy.Daemon, nil, "error +commits +role .* remote_apply") // which takes SQL
	standby.CatchUp(primary)

	pooler.MoveTo(standby)
	dropStreams(primary)
	const unwanted = "is in recovery, and target_session_attrs is read-write"
	waitForUpstreamError(bed, proxy, unwanted)
	_, err := bed.TryRun("psql", testbed.Conninfo(proxy, "dbname=postgres"), "-Xc", "select")
	requireFailure(bed, err, unwanted)
	if slots := standby.SQL("select count(*) from pg_replication_slots"); slots != "0" {
		t.Errorf("the standby has %s slots", slots)
	}

	mustHandOver(bed, standby, proxy)
	standby.Promote()
	requireFollowing(bed, standby, proxy)
}
