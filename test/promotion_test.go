package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestClientsFollowTwoPromotions(t *testing.T) {
	bed := parallelBed(t)
	first := bed.Primary("first", smallSegments)
	second := bed.Standby("second", first, keepWAL)
	third := bed.Standby("third", second, keepWAL)
	toFirst, toSecond := bed.Link(first, 0), bed.Link(second, 0)
	// With these timeouts, only watching the other hosts can find a promotion.
	proxy := bed.Proxy("proxy", first, testbed.Set("upstream.timeout", "1h"),
		testbed.Set("upstream.conninfo",
			testbed.MultiHostConninfo([]testbed.Endpoint{toFirst, toSecond, third}, "connect_timeout=3600")))
	standby := bed.Standby("standby", proxy)
	receiver := bed.ReceiveWAL("receiver", proxy)
	receiver.WaitForLog("starting log streaming")
	settings := standbySettings(standby)

	// The first primary lives on.
	first.SQL(testbed.Insert)
	replayEverything(standby, first)
	toFirst.Stall() // or a background record could take the standby past the fork
	replayEverything(second, first)
	second.Promote()
	proxy.WaitFor("timeline 2", func(s testbed.Status) bool { return s.Timeline == 2 && isStreaming(s) })
	toFirst.Restore()
	second.SQL(testbed.Insert)
	requireSameData(bed, second, standby, third)

	toSecond.Cut()
	proxy.Kill()
	proxy.Start()
	waitForUpstreamError(bed, proxy, "on timeline 1 and was deposed by timeline 2")
	toSecond.Restore()
	proxy.WaitFor("the second primary", isStreaming)

	// The second falls silent.
	toSecond.Stall()
	replayEverything(third, second)
	third.Promote()
	third.SQL(testbed.Insert)
	proxy.WaitFor("timeline 3", func(s testbed.Status) bool { return s.Timeline == 3 })
	requireSameData(bed, third, standby)
	requireSameSegments(bed, third, receiver.Dir)
	if s := proxy.Status(); s.LostCommits != 0 || standbySettings(standby) != settings {
		t.Errorf("want nothing lost, and the standby untouched: %+v", s)
	}
}

func TestSevenLostCommitsAreReportedAsSeven(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, testbed.Set("max_prepared_transactions", 1))
	link := bed.Link(primary, 0)
	options := []testbed.Option{keepWAL, testbed.Set("max_prepared_transactions", 1)}
	heir := bed.Standby("heir", link, options...)
	spare := bed.Standby("spare", link, options...)
	toHeir := bed.Link(heir, 0)
	halt := testbed.Set("upstream.on_lost_commits", "halt")
	following := bed.Proxy("following", primary, followsAnyOf(primary, heir))
	halting := bed.Proxy("halting", primary, followsAnyOf(primary, toHeir), halt)
	rescuing := bed.Proxy("rescuing", primary, followsAnyOf(primary, toHeir, spare), halt, handoverAdmin)
	replayEverything(heir, primary)
	link.Cut()

	for range 4 {
		primary.SQL(testbed.Insert)
	}
	primary.SQL("begin; " + testbed.Insert + "; rollback")
	primary.SQL("select pg_switch_wal()")
	primary.SQL("begin; savepoint a; " + testbed.Insert + "; savepoint b; " + testbed.Insert + "; commit")
	primary.SQL("begin; " + testbed.Insert + "; prepare transaction 'counts twice'")
	primary.SQL("commit prepared 'counts twice'")
	end := primary.Flushed()
	want := primary.Digest()
	for _, proxy := range []*testbed.Proxy{following, halting, rescuing} {
		proxy.WaitFor("the commits", func(s testbed.Status) bool { return s.Acknowledged.LSN >= end })
	}
	following.Kill() // so that they may be in a recovered tail
	primary.Kill()
	heir.Promote()
	following.Start()

	isHalted := func(s testbed.Status) bool { return s.Upstream.State == "halted" }
	requireSeven := func(proxy *testbed.Proxy, timeline uint32, condition func(testbed.Status) bool) {
		t.Helper()
		s := proxy.WaitFor(fmt.Sprint("timeline ", timeline), func(s testbed.Status) bool {
			return s.Timeline == timeline && condition(s)
		})
		metrics, err := proxy.Get("/metrics")
		bed.Must(err)
		if s.LostCommits != 7 || !strings.Contains(proxy.Log(), `"lost_commits":7`) ||
			!strings.Contains(metrics, "\nwalproxy_lost_commits 7\n") {
			t.Fatalf("%s does not report seven lost commits in its status, log and metrics: %+v", proxy.Name, s)
		}
	}
	requireSeven(following, 2, isStreaming)
	following.Restart()
	requireSeven(following, 2, isStreaming)
	loss := following.Status().Losses[0]
	dump := bed.Run("pg_waldump", "--path", loss.Directory, "--timeline=1",
		"--start", loss.From.String(), "--end", loss.To.String(), "--rmgr=Transaction")
	if strings.Count(dump, "desc: COMMIT")+strings.Count(dump, "desc: PREPARE") != 7 {
		t.Errorf("want seven commits in %+v:\n%s", loss, dump)
	}

	requireSeven(halting, 1, isHalted)
	halting.Restart()
	requireSeven(halting, 1, isHalted)
	requireSeven(rescuing, 1, isHalted)
	_, err := halting.CLI("resume")
	requireFailure(bed, err, "drops 7 commits")
	toHeir.Cut()
	if output, err := halting.CLI("resume", "--force"); err != nil || !strings.Contains(output, "loss of 7 commits") {
		t.Errorf("got %q, %v", output, err)
	}
	toHeir.Restore()
	accepted := halting.WaitFor("timeline 2", func(s testbed.Status) bool { return s.Timeline == 2 && isStreaming(s) })
	if accepted.LostCommits != 0 || len(accepted.Losses) != 1 || accepted.Losses[0].Commits != 7 {
		t.Errorf("want an accepted loss on record, and no longer counted: %+v", accepted)
	}

	// A halted proxy can still save them, on a standby that has not followed the heir.
	heir.SQL(testbed.Insert)
	bed.WriteFile(filepath.Join(heir.DataDir, "standby.signal"), "")
	heir.Restart()
	_, err = tryHandover(bed, heir, []testbed.Endpoint{rescuing})
	requireFailure(bed, err, "it left timeline 1 at .*nothing was fenced")
	heir.Kill()
	mustHandOver(bed, spare, rescuing)
	spare.Promote()
	if got := spare.Digest(); got != want {
		t.Errorf("the spare has %s, and the primary had %s", got, want)
	}
	if s := rescuing.CatchUp(spare); s.Timeline != 2 || s.LostCommits != 0 {
		t.Errorf("want the spare's timeline 2, and nothing lost: %+v", s)
	}
}
