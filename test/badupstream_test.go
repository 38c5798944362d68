package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// requireUntouched requires a proxy that cannot go on to hold and serve just what it did before.
func requireUntouched(bed *testbed.Bed, proxy *testbed.Proxy, before testbed.Status) {
	bed.Helper()
	now := proxy.Status()
	if now.Oldest != before.Oldest || now.Confirmed != before.Confirmed || now.Timeline != before.Timeline {
		bed.Fatalf("the store went from %+v to %+v", before, now)
	}
	bed.Connect(proxy).Stream(now.Oldest.LSN).ReadTo(now.Confirmed.LSN)
}

// stopBoth shuts the primary down first, so that the proxy ends with all of its WAL.
func stopBoth(bed *testbed.Bed, primary *testbed.Postgres, proxy *testbed.Proxy) testbed.Status {
	bed.Helper()
	proxy.CatchUp(primary)
	primary.Stop()
	last := proxy.WaitFor("the upstream to be gone", func(s testbed.Status) bool { return !isStreaming(s) })
	proxy.Stop()
	return last
}

func TestWrongUpstreamPassword(t *testing.T) {
	bed := parallelBed(t)
	const password = "not-yet-the-password"
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary,
		testbed.Set("upstream.conninfo", testbed.Conninfo(primary, "password="+password)), testbed.Stopped())

	proxy.Launch()
	s := waitForUpstreamError(bed, proxy, "password authentication failed")
	proxy.WaitForLog("password authentication failed")
	if strings.Contains(proxy.Log()+s.Upstream.Error, password) {
		t.Error("the password shows in the log or the status")
	}

	primary.SQL("alter role " + testbed.User + " password '" + password + "'")
	proxy.CatchUp(primary)
}

func TestAnotherClusterIsRefused(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	stranger := bed.Primary("stranger", smallSegments, testbed.OtherCluster())
	stranger.WriteWAL(2)
	const systemID = "select system_identifier from pg_control_system()"
	ids := []string{primary.SQL(systemID), stranger.SQL(systemID)}
	proxy := bed.Proxy("proxy", primary)
	before := stopBoth(bed, primary, proxy)

	proxy.Settings["upstream.conninfo"] = testbed.Conninfo(stranger)
	proxy.Start()
	complaint := waitForUpstreamError(bed, proxy, "system").Upstream.Error
	if slices.ContainsFunc(ids, func(id string) bool { return !strings.Contains(complaint, id) }) {
		t.Errorf("%q does not name both of %v", complaint, ids)
	}
	requireUntouched(bed, proxy, before)
	if slots := stranger.SQL("select slot_name from pg_replication_slots"); slots != "" {
		t.Errorf("the proxy left the slot %q to pin another cluster's WAL", slots)
	}

	primary.Start()
	proxy.Settings["upstream.conninfo"] = testbed.Conninfo(primary)
	proxy.Restart()
	requireSameSegments(bed, primary, proxy.WALDir())
}

// The twin stands for a primary restored from an older copy. A commit that waits
// on it lies below the proxy's segment, so any position at all would release it.
func TestDivergedUpstreamIsRefused(t *testing.T) {
	for name, lastStep := range map[string]string{
		"within a segment":   testbed.Insert,
		"at a segment's end": "select pg_switch_wal()",
	} {
		t.Run(name, func(t *testing.T) {
			bed := parallelBed(t)
			primary := bed.Primary("primary", smallSegments)
			twin := bed.Primary("twin", keepWAL, smallSegments)
			proxy := bed.Proxy("proxy", primary)
			primary.SwitchWAL()
			primary.SwitchWAL()
			primary.SQL(lastStep)
			end := primary.Flushed()
			proxy.WaitFor("all of the WAL", func(s testbed.Status) bool { return s.Confirmed.LSN >= end })
			proxy.Stop()

			twin.Set("synchronous_standby_names", "proxy")
			commit := startBlockedCommit(bed, twin)
			twin.WriteWAL(4)
			proxy.Settings["upstream.conninfo"] = testbed.Conninfo(twin)
			proxy.Start()
			before := proxy.Status()
			after := waitForUpstreamError(bed, proxy, "differs")
			requireUntouched(bed, proxy, before)
			if commit.Done() || after.Acknowledged.LSN != 0 {
				t.Errorf("another history was acknowledged up to %s", after.Acknowledged)
			}
		})
	}
}

func TestWALGoneUpstreamIsNotSkipped(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary)
	before := stopBoth(bed, primary, proxy)

	primary.Start()
	primary.SQL("select pg_drop_replication_slot('proxy')")
	primary.WriteWAL(3)
	primary.SQL("checkpoint")
	proxy.Start()

	waitForUpstreamError(bed, proxy, "removed")
	proxy.WaitForLog("removed")
	requireUntouched(bed, proxy, before)
}
