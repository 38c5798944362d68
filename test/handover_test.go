package test

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestHandoverAfterPrimaryAndProxyLosePower(t *testing.T) {
	bed := parallelBed(t)
	disk, losePower := diskThatLosesPower(bed)
	primary := bed.Primary("primary", smallSegments, testbed.On(disk))
	primary.SQL("select pg_create_physical_replication_slot('member', true)")
	link := bed.Link(primary, 0)
	member := bed.Standby("member", link, keepWAL, testbed.Set("primary_slot_name", "member"),
		testbed.Set("log_statement", "all"))
	member.SQL("alter system set recovery_min_apply_delay = '1h'")
	member.Reload()
	tap := bed.Tap("tap", primary, testbed.On(disk))
	proxy := bed.Proxy("proxy", primary, testbed.On(disk), testbed.WithTap(tap), handoverAdmin,
		followsAnyOf(primary, member))
	primary.MakeSynchronous("proxy")
	bystander := bed.Standby("bystander", proxy)
	proxy.WaitFor("the tap", isTapping)

	load := collectReceipts(bed, primary.SuperuserConninfo())
	load.waitForMore(50)
	link.Cut()
	bystander.Stop() // or it could get WAL that the proxy has yet to flush, and be ahead of the heir
	primary.WriteWAL(2)
	load.waitForMore(200)
	proxy.WaitFor("commits beyond the mark", func(s testbed.Status) bool { return s.Acknowledged.LSN > s.Mark.LSN })
	proxy.Signal(syscall.SIGSTOP) // or it would store its mark while the others are killed
	losePower(primary.Process, proxy.Process, tap.Process)
	proxy.Start()
	bystander.Start()
	recovered := proxy.Status()
	t.Logf("%d commits returned, and the proxy holds %d bytes beyond its mark",
		load.total(), recovered.Received.LSN-recovered.Confirmed.LSN)
	if member.LSN("select pg_last_wal_receive_lsn()")+mb > recovered.Received.LSN {
		t.Fatalf("the member was meant to lag: %+v", recovered)
	}

	settings := standbySettings(member)
	output := mustHandOver(bed, member, proxy) + mustHandOver(bed, member, proxy)
	if now := standbySettings(member); now != settings {
		t.Errorf("the member's settings were\n%s\nand are\n%s", settings, now)
	}
	if strings.Contains(output+member.Log()+proxy.Log(), testbed.Password) {
		t.Error("the password was printed or logged")
	}

	member.Promote()
	if missing := load.missingFrom(member.SuperuserConninfo()); missing != "0" {
		t.Errorf("%s of the %d commits that returned are missing", missing, load.total())
	}
	member.MakeSynchronous("proxy")
	mustHandOver(bed, member, proxy) // too late, and must not fence the new primary
	member.SQL(testbed.Insert)
	requireSameData(bed, member, bystander)
	if s := proxy.Status(); s.Timeline != 2 || s.LostCommits != 0 {
		t.Errorf("want timeline 2 and nothing lost: %+v", s)
	}
}

func holdCommitForAdmin(bed *testbed.Bed) *heldCommit {
	bed.Helper()
	h := holdCommit(bed)
	_, err := tryHandover(bed, h.standby, []testbed.Endpoint{h.proxy})
	requireFailure(bed, err, "does not have admin: true")
	_, err = bed.TryRun(bed.Walproxy(), "resume", "--proxy", testbed.Conninfo(h.proxy))
	requireFailure(bed, err, "does not have admin: true")
	requireFenced(bed, false, h.proxy)

	h.proxy.Settings["users"] = testbed.Users(testbed.Settings{"admin": true})
	h.proxy.WriteConfig()
	bed.Run("psql", "-Xc", "RELOAD", "--host", h.proxy.DataDir, "walproxy")
	return h
}

func (h *heldCommit) waitForHeldRow(server *testbed.Postgres) {
	server.WaitFor(fmt.Sprintf("select count(*) = 1 from t where v = '%s'", unflushedRow))
}

func TestHandoverReleasesToOneStandbyAndResumeProvesIt(t *testing.T) {
	bed := parallelBed(t)
	h := holdCommitForAdmin(bed)

	output := mustHandOver(bed, h.standby, h.proxy)
	oneTimeName := regexp.MustCompile(`walproxy_handover_\w+`).FindString(output)
	if oneTimeName == "" {
		t.Fatalf("the held tail went to no one-time name:\n%s", output)
	}
	h.waitForHeldRow(h.standby)
	h.watcher.Ping()
	if h.watcher.Revealed > h.flushed || bed.Connect(h.proxy, "application_name=standby").Position() > h.flushed {
		t.Errorf("another client has learnt of WAL beyond %s", h.flushed)
	}
	bed.Run("psql", "-Xc", "IDENTIFY_SYSTEM", testbed.Conninfo(h.proxy,
		"replication=true", "application_name="+oneTimeName, "target_session_attrs=read-write"))
	_, err := bed.TryRun("psql", "-Xc", "IDENTIFY_SYSTEM",
		testbed.Conninfo(h.proxy, "replication=true", "target_session_attrs=read-write"))
	requireFailure(bed, err, "read-only")

	h.proxy.Kill()
	h.proxy.Start()
	_, err = h.proxy.CLI("resume")
	requireFailure(bed, err, "stays fenced: the upstream has not confirmed")
	requireFenced(bed, true, h.proxy)

	h.primaryDisk.ReleaseFlushes()
	h.primary.WaitFor("select count(*) = 1 from pg_stat_activity where wait_event = 'SyncRep'")
	if h.commit.Done() {
		t.Fatal("a commit returned through a fenced proxy")
	}
	bed.Run(bed.Walproxy(), "resume", "--proxy", testbed.Conninfo(h.proxy))
	bed.Must(h.commit.Wait())
	requireSameData(bed, h.primary, h.standby)
}

func TestResumeRefusesWhatThePrimaryLost(t *testing.T) {
	bed := parallelBed(t)
	h := holdCommitForAdmin(bed)
	namesake := bed.Connect(h.proxy, "application_name=standby").Stream(h.flushed)

	if output := mustHandOver(bed, h.standby, h.proxy); !strings.Contains(output, "pointed") {
		t.Errorf("a standby that shares its name needs another:\n%s", output)
	}
	h.waitForHeldRow(h.standby)
	namesake.Ping()
	if namesake.Revealed > h.flushed {
		t.Errorf("a client of the same name has learnt of WAL beyond %s", h.flushed)
	}

	h.primary.Kill()
	eraseUnflushed(bed, h.primary, h.segment, h.flushed)
	h.primaryDisk.ReleaseFlushes()
	h.primary.Start()
	_, err := h.proxy.CLI("resume")
	requireFailure(bed, err, "stays fenced: .*differs .* from what a handover released")
	requireFenced(bed, true, h.proxy)

	h.standby.Stop()
	output, err := h.proxy.CLI("resume", "--force")
	if err != nil || !strings.Contains(output, "rebuild the standby") {
		t.Fatalf("got %q, %v", output, err)
	}
	pauseBackgroundWriter(bed, h.primary)
	h.primary.SQL("insert into t select generate_series(1, 20)")
	end := h.proxy.CatchUp(h.primary).Confirmed

	// Not rebuilt, it flushes all of the second life and can replay none of it.
	h.standby.Start()
	h.standby.WaitFor(fmt.Sprintf("select pg_last_wal_receive_lsn() >= '%s'", end))
	_, err = tryHandover(bed, h.standby, []testbed.Endpoint{h.proxy}, "--timeout=3s")
	requireFailure(bed, err, "timed out")
}

// The primary loses a commit that the proxy holds early, and comes back out of the proxy's sight.
func TestHandoverNeverReleasesAStaleTail(t *testing.T) {
	bed := parallelBed(t)
	disk, losePower := diskThatLosesPower(bed)
	primary := bed.Primary("primary", testbed.On(disk))
	member := bed.Standby("member", primary, keepWAL)
	link := bed.Link(primary, 0)
	tap := bed.Tap("tap", primary, testbed.On(disk))
	proxy := bed.Proxy("proxy", link, testbed.WithTap(tap), handoverAdmin, followsAnyOf(link, member))
	standby := bed.Standby("standby", proxy)
	proxy.WaitFor("the tap", isTapping)
	pauseBackgroundWriter(bed, primary)
	freezeBackend(bed, primary, "walwriter") // or its flush might be the one held
	primary.SQL(testbed.Insert)
	flushed := proxy.CatchUp(primary).Confirmed.LSN
	segment := primary.SegmentName(primary.Flushed())

	disk.HoldFlushes()
	commit := primary.GoSQL(fmt.Sprintf("insert into t select '%s' from generate_series(1, 1000)", unflushedRow))
	held := proxy.WaitFor("the commit record to be durable", func(s testbed.Status) bool {
		return s.Durable.LSN > flushed && strings.Contains(bed.Run("pg_waldump",
			"--path", primary.WALDir(), "--start", flushed.String(), "--end", s.Durable.String()), "COMMIT")
	})
	link.Cut()
	losePower(primary.Process, tap.Process)
	if commit.Wait() == nil {
		t.Fatal("the commit returned")
	}
	eraseUnflushed(bed, primary, segment, flushed) // the kernel may have written it back unasked
	disk.ReleaseFlushes()
	primary.Start()
	primary.SQL("insert into t values ('from the second life')")
	member.CatchUp(primary)
	primary.Kill()
	if at := member.LSN("select pg_last_wal_receive_lsn()"); at >= held.Durable.LSN {
		t.Fatalf("the member at %s was meant to be behind the stale tail: %+v", at, held)
	}

	if output := mustHandOver(bed, member, proxy); strings.Contains(output, "releasing") {
		t.Errorf("the stale tail was released:\n%s", output)
	}
	member.Promote()
	requireSameData(bed, member, standby)
	rows := standby.SQL("select left(v, 20) from t order by 1")
	if rows != "from the second life\n"+strings.Repeat("x", 20) {
		t.Errorf("the standby has\n%s", rows)
	}
	if s := proxy.Status(); s.RetractedBytes == 0 || s.LostCommits != 0 {
		t.Errorf("want a retraction, and no acknowledged commit lost: %+v", s)
	}
}

func TestHandoverAmongThreeProxies(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	memberLink := bed.Link(primary, 0)
	behindLink := bed.Link(primary, 0)
	aheadLink := bed.Link(primary, 0)
	member := bed.Standby("member", memberLink, keepWAL)
	behind := bed.Proxy("behind", primary, handoverAdmin, followsAnyOf(behindLink, member))
	ahead := bed.Proxy("ahead", primary, handoverAdmin, followsAnyOf(aheadLink, member),
		testbed.Set("upstream.timeout", "1h"))
	hidden := bed.Proxy("hidden", primary, handoverAdmin)
	silent, alias := bed.Link(hidden, 0), bed.Link(ahead, 0)
	silent.Stall()
	primary.Set("synchronous_standby_names", "ANY 2 (behind, ahead, hidden)")
	primary.SQL("checkpoint")
	behind.CatchUp(primary)
	memberLink.Cut()
	behindLink.Cut()
	primary.SQL("insert into t values ('on two proxies')")
	ahead.CatchUp(primary)
	aheadLink.Stall() // which must not delay its fence
	all := []testbed.Endpoint{behind, ahead, silent}

	stranger := bed.Primary("stranger", testbed.OtherCluster())
	for _, refusal := range []struct {
		proxies []testbed.Endpoint
		flags   []string
		reason  string
	}{
		{[]testbed.Endpoint{behind, bed.ReservePort()}, nil, "of the 2 proxies needed: .*refused.*nothing was fenced"},
		{all, []string{"--timeout=500ms"}, "timed out after 500ms"},
		{[]testbed.Endpoint{ahead, alias}, []string{"--need=2"}, "are the same proxy"},
		{all, []string{"--need=4"}, "between 1 and the 3 proxies"},
		{[]testbed.Endpoint{primary}, nil, `can reach only 0 of the 1`},
		{[]testbed.Endpoint{ahead, bed.Proxy("foreign", stranger, handoverAdmin)},
			[]string{"--allow-data-loss"}, "different clusters"},
	} {
		_, err := tryHandover(bed, member, refusal.proxies, refusal.flags...)
		requireFailure(bed, err, refusal.reason)
		requireFenced(bed, false, behind, ahead, hidden)
	}

	_, err := tryHandover(bed, member, all, "--need=2", "--timeout=1h")
	bed.Must(err)
	requireFenced(bed, true, behind, ahead)
	behindLink.Restore()
	aheadLink.Restore()
	blocked := startBlockedCommit(bed, primary)

	output, err := tryHandover(bed, member, []testbed.Endpoint{ahead, alias, bed.ReservePort()}, "--allow-data-loss")
	if err != nil || !strings.Contains(output, "commits may be lost: can reach only 1 of the 2") {
		t.Errorf("got %q, %v", output, err)
	}
	console := func(proxy *testbed.Proxy, command string) (string, error) {
		return bed.TryRun("psql", "-XAxc", command, "--host", proxy.DataDir, "walproxy")
	}
	// As if timeline 2 were the deposed one, which this proxy has yet to see.
	_, err = console(behind, "FENCE 2")
	bed.Must(err)
	member.Promote()
	member.WaitFor("select v = 'on two proxies' from t")
	bed.Until("the proxy to see timeline 2", func() bool {
		row, _ := console(behind, "SHOW FENCE") // empty after an error
		return strings.Contains(row, "newest_timeline|2")
	})
	requireFenced(bed, true, behind)
	_, err = behind.CLI("resume")
	bed.Must(err)
	for _, proxy := range []*testbed.Proxy{behind, ahead} {
		if s := proxy.CatchUp(member); s.Timeline != 2 || s.LostCommits != 0 {
			t.Errorf("want timeline 2 and nothing lost: %+v", s)
		}
	}
	for command, reason := range map[string]string{
		"FENCE 1":            "has seen timeline 2", // as from a handover whose packets were held up
		"FENCE -1":           "not a timeline",
		"RELEASE member 0/1": "not fenced",
		"DIGEST 0/0 F/0":     "not within",
		"RESUME GENTLY":      "usage",
	} {
		_, err = console(ahead, command)
		requireFailure(bed, err, reason)
	}
	requireFenced(bed, false, ahead)
	if blocked.Done() {
		t.Error("the deposed primary has committed")
	}
}

func TestHandoverRestoresSettingsHoweverItEnds(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	link := bed.Link(primary, 0)
	member := bed.Standby("member", link)
	member.SQL(fmt.Sprintf("alter system set primary_conninfo = '%s'",
		testbed.Conninfo(link, `application_name=''it\''s me''`)))
	member.SQL("alter system set log_min_messages = 'notice'")
	member.Restart()
	proxy := bed.Proxy("proxy", primary, handoverAdmin)
	proxies := []testbed.Endpoint{proxy}
	settings := standbySettings(member)
	requireRestored := func(after string) {
		t.Helper()
		if now := standbySettings(member); now != settings {
			t.Fatalf("the settings were\n%s\nand after %s are\n%s", settings, after, now)
		}
	}
	member.CatchUp(primary)
	link.Cut()
	primary.SQL("insert into t values ('only on the proxy')")
	proxy.CatchUp(primary)

	member.SQL("select pg_wal_replay_pause()")
	_, err := tryHandover(bed, member, proxies)
	requireFailure(bed, err, "replay is paused")
	requireRestored("a refusal")
	member.SQL("select pg_wal_replay_resume()")

	// With its startup process stopped, the standby gets nowhere.
	thaw := freezeBackend(bed, member, "startup")
	uri := fmt.Sprintf("postgresql://%s:%s@%s", testbed.User, testbed.Password, proxy.Addr())
	start := func(name string) *testbed.Process {
		process := bed.Spawn(name, append([]string{bed.Walproxy()}, handoverArgv(member, nil, "--proxy", uri)...))
		process.WaitForLog("pointed the standby")
		return process
	}
	_, err = tryHandover(bed, member, proxies, "--timeout=1s")
	requireFailure(bed, err, "timed out after 1s")
	requireRestored("a timeout")

	terminated := start("terminated")
	terminated.Signal(syscall.SIGTERM)
	if terminated.Wait() != 1 {
		t.Errorf("want exit status 1:\n%s", terminated.Log())
	}
	requireRestored("SIGTERM")
	if shown := member.SQL("select current_setting('walproxy.ballot', true)"); shown != "" {
		t.Errorf("handovers that failed have left the ballot %s", shown)
	}

	start("killed").Kill()
	start("killed again").Kill()
	last := start("last")
	proxy.Kill()
	proxy.Start()
	thaw()
	if last.Wait() != 0 {
		t.Fatalf("the handover failed:\n%s", last.Log())
	}
	requireRestored("kill -9 and a rerun")
	member.WaitFor("select v = 'only on the proxy' from t")
	if strings.Contains(member.Log(), testbed.Password) {
		t.Error("the standby has logged the password")
	}
}
