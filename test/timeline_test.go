package test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestClientsCrossATimelineSwitch(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments, slowDisk(bed))
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(bed.Tap("tap", primary)))
	standby := bed.Standby("standby", proxy)
	receiver := bed.ReceiveWAL("receiver", proxy, testbed.Args("--no-loop"))
	receiver.WaitForLog("starting log streaming")
	primary.SQL(testbed.Insert)
	before := primary.Barrier()

	// The same server comes back as a standby and is promoted.
	primary.Stop()
	bed.WriteFile(filepath.Join(primary.DataDir, "standby.signal"), "")
	primary.Start()
	primary.Promote()
	primary.SQL(testbed.Insert)

	requireSameData(bed, primary, standby)
	requireEarlyBytes(bed, primary, proxy)
	requireSameSegments(bed, primary, proxy.WALDir(), receiver.Dir)
	if s := proxy.Status(); s.Timeline != 2 || s.LostCommits != 0 {
		t.Errorf("want timeline 2 and nothing lost: %+v", s)
	}
	const history = "00000002.history"
	if !bytes.Equal(readFile(bed, proxy.WALDir(), history), readFile(bed, primary.WALDir(), history)) {
		t.Errorf("the store's %s differs from the primary's", history)
	}

	requireSameTimelineReplies(bed, proxy, primary, before)
	proxy.Kill()
	proxy.Start()
	requireSameTimelineReplies(bed, proxy, primary, before)
	requireSameData(bed, primary, bed.Standby("newcomer", proxy))
}

// requireSameTimelineReplies asks both about timeline 1, which ended after before.
func requireSameTimelineReplies(
	bed *testbed.Bed, proxy *testbed.Proxy, primary *testbed.Postgres, before pglogrepl.LSN,
) {
	bed.Helper()
	viaProxy, direct := bed.Connect(proxy), bed.Connect(primary)
	fork, err := pglogrepl.ParseLSN(strings.Fields(direct.Row("TIMELINE_HISTORY 2")[1])[1])
	bed.Must(err)
	compare := func(what string, got, want testbed.Reply) {
		bed.Helper()
		requireSameShape(bed, what, got, want)
		if !slices.Equal(got.Row, want.Row) {
			bed.Errorf("%s: got %q, want %q", what, got.Row, want.Row)
		}
	}
	for _, command := range []string{
		"TIMELINE_HISTORY 2",
		fmt.Sprintf("START_REPLICATION %s TIMELINE 1", fork),
		fmt.Sprintf("START_REPLICATION %s TIMELINE 1", fork+8),
		fmt.Sprintf("START_REPLICATION %s TIMELINE 3", fork),
	} {
		compare(command, viaProxy.Ask("%s", command), direct.Ask("%s", command))
	}

	toTheEnd := func(client *testbed.Client) ([]byte, testbed.Reply) {
		var wal bytes.Buffer
		stream := client.StreamWith(before, fmt.Sprintf("START_REPLICATION %s TIMELINE 1", before))
		stream.Sink = &wal
		stream.ReadToCopyDone()
		return wal.Bytes(), stream.End()
	}
	gotWAL, got := toTheEnd(viaProxy)
	wantWAL, want := toTheEnd(direct)
	compare("the end of timeline 1", got, want)
	if !bytes.Equal(gotWAL, wantWAL) {
		bed.Errorf("timeline 1 ends in %d bytes that differ from the primary's %d", len(gotWAL), len(wantWAL))
	}
}

func TestFollowsAPromotedStandby(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	heir := bed.Standby("heir", primary, keepWAL)
	proxy := bed.Proxy("proxy", primary,
		testbed.Set("upstream.conninfo", testbed.MultiHostConninfo([]testbed.Endpoint{heir, primary})))
	standby := bed.Standby("standby", proxy)
	primary.SQL(testbed.Insert)
	heir.CatchUp(primary)

	primary.Stop()
	heir.Promote()
	heir.MakeSynchronous("proxy")
	heir.SQL(testbed.Insert)

	requireSameData(bed, heir, standby)
	if s := proxy.Status(); s.Timeline != 2 || s.LostCommits != 0 {
		t.Errorf("want timeline 2 and nothing lost: %+v", s)
	}
}
