package test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var compressed = testbed.Set("upstream.compression", "zstd")

func TestChainOfThreeProxies(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments, testbed.On(bed.Disk("primary", 5*time.Millisecond)))
	first := bed.Proxy("first", primary, testbed.WithTap(bed.Tap("tap", primary)), testbed.Set("synchronous_standby_names", "second"))
	packed := bed.Link(first, 0)
	second := bed.Proxy("second", packed, compressed, testbed.Set("synchronous_standby_names", "third"))
	plain := bed.Link(second, 0)
	third := bed.Proxy("third", plain, testbed.Set("synchronous_standby_names", "standby"))
	standby := bed.Standby("standby", third)
	primary.MakeSynchronous("first")
	first.WaitFor("the tap", isTapping)

	before, packedBefore, plainBefore := third.CatchUp(primary), packed.BytesFromTarget(), plain.BytesFromTarget()
	for range 20 {
		primary.SQL("set synchronous_commit = remote_apply; insert into t select repeat('x', 1000) from generate_series(1, 100)")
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
	far, cutLink := bed.Proxy("far", h.proxy, compressed), bed.Link(h.proxy, 0)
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
	wal := readFile(bed, h.primary.WALDir(), h.segment)
	clear(wal[h.flushed%defaultSegment:])
	bed.WriteFile(filepath.Join(h.primary.WALDir(), h.segment), string(wal))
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
		if s := proxy.Status(); s.RetractedBytes == 0 || s.LostCommits != 0 || bytes.Contains(seen.Bytes(), []byte(unflushedRow)) {
			t.Errorf("want a retraction on %s that no client notices: %+v", proxy.Name, s)
		}
	}
}

func TestStandbyChoosesALiveProxy(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	options := testbed.SetAll(testbed.Settings{"upstream.max_outage": "200ms", "slots.auto_create": true})
	firstLink := bed.Link(primary, 0)
	first, second := bed.Proxy("first", firstLink, options), bed.Proxy("second", primary, options)
	both := testbed.MultiHostConninfo([]testbed.Endpoint{first, second}, "target_session_attrs=read-write")
	standby := bed.Standby("standby", first, testbed.Set("primary_conninfo", both), testbed.Set("primary_slot_name", "standby"))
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
	if got := bed.Connect(first).Parameters; got["in_hot_standby"] != "off" || got["default_transaction_read_only"] != "off" {
		t.Errorf("a streaming proxy reports %v", got)
	}
}

// spoilingRelay passes a proxy's messages on, and lets the next function that
// is stored in spoil change one compressed payload.
func spoilingRelay(bed *testbed.Bed, target testbed.Endpoint, spoil *atomic.Pointer[func([]byte)]) testbed.Port {
	port := bed.ReservePort()
	listener, err := net.Listen("tcp", port.Addr())
	bed.Must(err)
	bed.Cleanup(func() { listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target.Addr())
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(server, client); server.Close() }()
		for header := make([]byte, 5); err == nil; {
			if _, err = io.ReadFull(server, header); err != nil {
				return
			}
			body := make([]byte, binary.BigEndian.Uint32(header[1:])-4)
			if _, err = io.ReadFull(server, body); err == nil && header[0] == 'd' && body[0] == 'z' {
				if change := spoil.Swap(nil); change != nil {
					(*change)(body)
				}
			}
			_, err = client.Write(append(header, body...))
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return port
}

func TestBadCompressedFrameClosesOnlyItsLink(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", keepWAL, smallSegments)
	near := bed.Proxy("near", primary)
	var spoil atomic.Pointer[func([]byte)]
	far := bed.Proxy("far", near, compressed,
		testbed.Set("upstream.conninfo", testbed.Conninfo(spoilingRelay(bed, near, &spoil), "sslmode=disable")))
	bystander := bed.Connect(far).Stream(far.CatchUp(primary).Confirmed.LSN)

	for cause, change := range map[string]func([]byte){
		"over the limit":    func(payload []byte) { payload[1] = 0x7f },
		"checksum is wrong": func(payload []byte) { payload[5] ^= 1 },
		"":                  func(payload []byte) { clear(payload[9:]) },
	} {
		seen := len(far.Log())
		spoil.Store(&change)
		bystander.ReadTo(primary.Barrier())
		if log := far.Log()[seen:]; !strings.Contains(log, "corrupt compressed frame") || !strings.Contains(log, cause) {
			t.Errorf("want a corrupt frame and %q in the log:\n%s", cause, log)
		}
	}
	requireSameSegments(bed, primary, far.WALDir())
}
