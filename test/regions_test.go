package test

import (
	"bytes"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestChainOfThreeProxies(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments, testbed.On(bed.Disk("primary", 5*time.Millisecond)))
	first := bed.Proxy("first", primary, testbed.WithTap(bed.Tap("tap", primary)),
		testbed.Set("synchronous_standby_names", "second"))
	packed := bed.Link(first, 0)
	second := bed.Proxy("second", packed, compressed, testbed.Set("synchronous_standby_names", "third"))
	plain := bed.Link(second, 0)
	third := bed.Proxy("third", plain, testbed.Set("synchronous_standby_names", "standby"))
	standby := bed.Standby("standby", third)
	primary.MakeSynchronous("first")
	first.WaitFor("the tap", isTapping)

	before := third.CatchUp(primary)
	packedBefore := packed.BytesFromTarget()
	plainBefore := plain.BytesFromTarget()
	for range 20 {
		primary.SQL(`set synchronous_commit = remote_apply;
			insert into t select repeat('x', 1000) from generate_series(1, 100)`)
	}
	if rows := standby.SQL("select count(*) from t"); rows != "2000" {
		t.Errorf("%s rows are applied at the end of the chain", rows)
	}
	after := third.CatchUp(primary)
	wal := int64(after.Confirmed.LSN - before.Confirmed.LSN)
	if early := after.EarlyBytes - before.EarlyBytes; early == 0 {
		t.Error("no byte came early")
	} else if crossed := plain.BytesFromTarget() - plainBefore; crossed > wal+wal/20 {
		t.Errorf("%d bytes crossed for %d of WAL, %d of them early", crossed, wal, early)
	}
	if crossed := packed.BytesFromTarget() - packedBefore; crossed > wal/4 {
		t.Errorf("%d compressed bytes crossed for %d of WAL", crossed, wal)
	}

	second.Kill()
	commit := startBlockedCommit(bed, primary)
	second.Start()
	bed.Must(commit.Wait())
	requireSameData(bed, primary, standby)
	requireSameSegments(bed, primary, second.WALDir(), third.WALDir())
}

func TestRetractionReachesTheFarProxy(t *testing.T) {
	bed := parallelBed(t)
	h := holdCommit(bed)
	far := bed.Proxy("far", h.proxy, compressed)
	cutLink := bed.Link(h.proxy, 0)
	cutOff := bed.Proxy("cutoff", cutLink) // it misses the retraction itself
	var seen bytes.Buffer
	var watchers []*testbed.Stream
	for _, proxy := range []*testbed.Proxy{far, cutOff} {
		proxy.WaitFor("the early commit", func(s testbed.Status) bool { return s.Durable.LSN >= h.durable })
		watchers = append(watchers, bed.Connect(proxy).Stream(h.flushed))
	}
	h.standby.Set("primary_conninfo", testbed.Conninfo(far))
	far.WaitFor("the standby", func(s testbed.Status) bool { return s.Client("standby").Flush.LSN >= h.flushed })
	cutLink.Cut()

	h.primary.Kill()
	eraseUnflushed(bed, h.primary, h.segment, h.flushed)
	h.primaryDisk.ReleaseFlushes()
	h.primary.Start()
	h.primary.SQL("insert into t values ('from the second life')")
	end := h.primary.WriteWAL(1)
	requireSameData(bed, h.primary, h.standby)
	far.WaitForLog("the upstream proxy retracted it")

	cutLink.Restore()
	for i, proxy := range []*testbed.Proxy{far, cutOff} {
		watchers[i].Sink = &seen
		watchers[i].ReadTo(end)
		s := proxy.Status()
		if s.RetractedBytes == 0 || s.LostCommits != 0 || bytes.Contains(seen.Bytes(), []byte(unflushedRow)) {
			t.Errorf("want a retraction on %s that no client notices: %+v", proxy.Name, s)
		}
	}
}

func TestStandbyChoosesALiveProxy(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	options := testbed.SetAll(testbed.Settings{"upstream.max_outage": "200ms", "slots.auto_create": true})
	firstLink := bed.Link(primary, 0)
	first := bed.Proxy("first", firstLink, options)
	second := bed.Proxy("second", primary, options)
	both := testbed.MultiHostConninfo([]testbed.Endpoint{first, second}, "target_session_attrs=read-write")
	standby := bed.Standby("standby", first, testbed.Set("primary_conninfo", both),
		testbed.Set("primary_slot_name", "standby"))
	bed.ReceiveWAL("receiver", second, testbed.Args("--slot=receiver", "--no-loop"))
	first.WaitFor("the standby's slot", func(s testbed.Status) bool { return s.Slot("standby").Active })
	second.WaitFor("the receiver's slot", func(s testbed.Status) bool { return s.Slot("receiver").Active })

	firstLink.Cut()
	primary.SQL(testbed.Insert)
	requireSameData(bed, primary, standby)
	if !second.Status().Slot("standby").Active || bed.Connect(first).Parameters["in_hot_standby"] != "on" {
		t.Error("the standby should have left a proxy that calls itself a standby")
	}
	firstLink.Restore()
	first.WaitFor("the upstream", isStreaming)
	got := bed.Connect(first).Parameters
	if got["in_hot_standby"] != "off" || got["default_transaction_read_only"] != "off" {
		t.Errorf("a streaming proxy reports %v", got)
	}
}
