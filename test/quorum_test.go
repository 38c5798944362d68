package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func waitForCandidates(bed *testbed.Bed, proxy *testbed.Proxy, names string) {
	bed.Helper()
	bed.Until("the candidates "+names, func() bool {
		return strings.Join(proxy.Status().Quorum.Candidates, " ") == names
	})
}

// waitForNextReport returns once the primary has heard from the proxy again, twice,
// so that the second report was made after the call.
func waitForNextReport(primary *testbed.Postgres) {
	for range 2 {
		primary.WaitFor(fmt.Sprintf("select reply_time > '%s' from pg_stat_replication", primary.SQL("select now()")))
	}
}

func TestQuorumOfStandbysUnderRemoteApply(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, testbed.Set("synchronous_commit", "remote_apply"))
	proxy := bed.Proxy("proxy", primary, testbed.Set("synchronous_standby_names", `any 2 (A, "b", c)`))
	pauseBackgroundWriter(bed, primary) // a new standby must count although there is no WAL to send it
	a := bed.Standby("a", proxy)
	b := bed.Standby("b", proxy)
	c := bed.Standby("c", proxy)
	waitForCandidates(bed, proxy, "a b c")
	primary.MakeSynchronous("proxy")

	rows := 0
	requireOn := func(standbys ...*testbed.Postgres) {
		t.Helper()
		rows++
		for _, standby := range standbys {
			if got := standby.SQL("select count(*) from t"); got != fmt.Sprint(rows) {
				t.Fatalf("%s has %s rows after commit %d returned", standby.Name, got, rows)
			}
		}
	}
	// A delay makes sure that an early return would be seen.
	b.Set("recovery_min_apply_delay", "50ms")
	c.SQL("select pg_wal_replay_pause()")
	c.WaitFor("select pg_get_wal_replay_pause_state() = 'paused'")
	for range 5 {
		primary.SQL(testbed.Insert)
		requireOn(b, a)
	}

	b.Stop()
	waitForCandidates(bed, proxy, "a c")
	for _, level := range []string{"remote_write", "on"} { // c flushes, though it does not apply
		primary.SQL(fmt.Sprintf("set synchronous_commit = %s; %s", level, testbed.Insert))
		rows++
	}

	c.Stop()
	waitForCandidates(bed, proxy, "a")
	commit := primary.GoSQL("set synchronous_commit = remote_write; " + testbed.Insert)
	primary.WaitFor("select count(*) = 1 from pg_stat_activity where wait_event = 'SyncRep'")
	a.CatchUp(primary)
	waitForNextReport(primary)
	quorum := proxy.Status().Quorum
	if commit.Done() || quorum.Met || !strings.Contains(quorum.Reason, "needs 2 streaming, and has 1") {
		t.Fatalf("one standby is left, and the commit has returned: %t; %+v", commit.Done(), quorum)
	}
	proxy.WaitForLog("no synchronous quorum.*needs 2 streaming, and has 1")
	b.Start()
	bed.Must(commit.Wait())
	rows++
	primary.SQL(testbed.Insert)
	requireOn(b, a)

	// It shuts down with a quorum, and without.
	primary.Kill() // its background writer would hold up a shutdown
	primary.Start()
	primary.SQL(testbed.Insert)
	primary.Restart()
	b.Stop()
	proxy.WaitFor("the upstream", isStreaming)
	primary.Stop()
}

func TestQuorumCountsOnlyWhatWasSent(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary, testbed.Set("synchronous_standby_names", "FIRST 1 (*)"))
	tail := proxy.CatchUp(primary).Confirmed.LSN
	client := bed.Connect(proxy, "application_name=client").Stream(tail)
	sent := primary.Barrier()
	client.ReadTo(sent)
	client.Report(sent)
	primary.MakeSynchronous("proxy")

	commit := startBlockedCommit(bed, primary)
	end := proxy.CatchUp(primary).Confirmed.LSN
	client.ReadTo(end)
	client.Report(end + mb)
	client.Ping()
	client.Close()

	// Nor does it help to start where the commit is already behind.
	skipper := bed.Connect(proxy, "application_name=skipper").Stream(end + mb)
	skipper.SendStatus(end+mb, end+mb, end+mb, true)
	skipper.NextKeepalive()
	waitForNextReport(primary)
	if commit.Done() {
		t.Fatal("a position that was never sent released a commit")
	}

	// With a slot and no --synchronous, it flushes only when it is asked for a reply.
	bed.Connect(proxy).Row("CREATE_REPLICATION_SLOT lazy PHYSICAL")
	bed.ReceiveWAL("lazy", proxy, testbed.Args("--slot=lazy"))
	proxy.WaitFor("the receiver", func(s testbed.Status) bool { return s.Client("lazy").Sent.LSN >= end })
	primary.SwitchWAL()
	bed.Must(commit.Wait())
	skipper.Close()
	primary.Stop()
	if strings.Contains(proxy.Log(), "shutdown_timeout") {
		t.Error("the shutdown ended only at its timeout")
	}
}

func TestMalformedQuorumIsRefused(t *testing.T) {
	bed := parallelBed(t)
	proxy := bed.Proxy("proxy", bed.ReservePort(), testbed.Stopped(),
		testbed.Set("synchronous_standby_names", "ANY 2 (a, b"))
	_, err := proxy.CLI("run")
	requireFailure(bed, err, `synchronous_standby_names.*character 12: expected`)
}
