package test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const unflushedRow = "written but not flushed"

// A heldCommit is a synchronous commit whose primary is stuck in fdatasync.
type heldCommit struct {
	primary, standby       *testbed.Postgres
	proxy                  *testbed.Proxy
	primaryDisk, proxyDisk *testbed.Disk
	watcher                *testbed.Stream // at the tail since before the commit
	commit                 *testbed.Task
	flushed, durable       pglogrepl.LSN // on the primary, and on the proxy
	segment                string
}

// holdCommit returns once the commit's record is durable on the proxy.
func holdCommit(bed *testbed.Bed) *heldCommit {
	bed.Helper()
	h := &heldCommit{primaryDisk: bed.Disk("primary", 0), proxyDisk: bed.Disk("proxy", 0)}
	// The short timeout makes the primary ask for the proxy's position often.
	h.primary = bed.Primary("primary", keepWAL, testbed.On(h.primaryDisk), testbed.Set("wal_sender_timeout", "5s"))
	h.proxy = bed.Proxy("proxy", h.primary, testbed.On(h.proxyDisk), testbed.WithTap(bed.Tap("tap", h.primary)))
	h.primary.MakeSynchronous("proxy")
	h.standby = bed.Standby("standby", h.proxy)
	h.proxy.WaitFor("the tap", isTapping)

	pauseBackgroundWriter(bed, h.primary)
	h.primary.SQL(testbed.Insert)
	h.standby.CatchUp(h.primary)
	h.segment = h.primary.SegmentName(waitForMark(bed, h.proxy, h.primary))
	h.flushed = h.proxy.CatchUp(h.primary).Confirmed.LSN
	h.watcher = bed.Connect(h.proxy).Stream(h.flushed)

	h.primaryDisk.HoldFlushes()
	h.commit = h.primary.GoSQL(fmt.Sprintf("insert into t values ('%s')", unflushedRow))
	h.primaryDisk.WaitForHeldFlush()
	h.durable = h.proxy.WaitFor("the commit record to be durable", func(s testbed.Status) bool {
		return s.Durable.LSN > h.flushed && strings.Contains(bed.Run("pg_waldump",
			"--path", h.primary.WALDir(), "--start", h.flushed.String(), "--end", s.Durable.String()), "COMMIT")
	}).Durable.LSN
	return h
}

// pauseBackgroundWriter stops the one process that writes WAL unasked. Were its
// record's flush the one to be held, a commit could not even be written.
func pauseBackgroundWriter(bed *testbed.Bed, primary *testbed.Postgres) {
	bed.Helper()
	pid, err := strconv.Atoi(primary.SQL("select pid from pg_stat_activity where backend_type = 'background writer'"))
	bed.Must(err)
	writer, err := os.FindProcess(pid)
	bed.Must(err)
	bed.Must(writer.Signal(syscall.SIGSTOP))
	bed.Cleanup(func() { _ = writer.Signal(syscall.SIGCONT) }) // the test may have killed it
}

// requireHidden tries every way that a client has of learning a position.
func (h *heldCommit) requireHidden(bed *testbed.Bed) {
	bed.Helper()
	if s := h.proxy.Status(); s.Confirmed.LSN > h.flushed || s.Acknowledged.LSN > h.flushed || s.Mark.LSN > h.flushed {
		bed.Errorf("the primary has flushed only %s: %+v", h.flushed, s)
	}
	client := bed.Connect(h.proxy)
	if at := client.Position(); at > h.flushed {
		bed.Errorf("IDENTIFY_SYSTEM reveals %s, beyond %s", at, h.flushed)
	}
	var wal bytes.Buffer
	stream := client.Stream(segmentStart(h.flushed, defaultSegment))
	stream.Sink = &wal
	stream.ReadTo(h.flushed)
	stream.Ping()
	if stream.Revealed > h.flushed || bytes.Contains(wal.Bytes(), []byte(unflushedRow)) {
		bed.Errorf("a new stream reveals %s, beyond %s", stream.Revealed, h.flushed)
	}
	if at := h.standby.LSN("select greatest(pg_last_wal_receive_lsn(), (select latest_end_lsn from pg_stat_wal_receiver))"); at > h.flushed {
		bed.Errorf("the standby knows of %s, beyond %s", at, h.flushed)
	}
}

func TestUnflushedCommitIsDurableButHidden(t *testing.T) {
	bed := parallelBed(t)
	h := holdCommit(bed)
	if !bytes.Contains(readFile(bed, h.proxy.WALDir(), h.segment+".partial"), []byte(unflushedRow)) {
		t.Error("the row is not in the proxy's segment")
	}

	h.primary.WaitFor(fmt.Sprintf("select reply_time > '%s' from pg_stat_replication", h.primary.SQL("select now()")))
	if reported := h.primary.LSN("select greatest(write_lsn, flush_lsn, replay_lsn) from pg_stat_replication"); reported > h.flushed {
		t.Errorf("the proxy reported %s, beyond %s", reported, h.flushed)
	}
	h.requireHidden(bed)
	if h.watcher.Ping(); h.watcher.Revealed > h.flushed {
		t.Errorf("a stream at the tail reveals %s, beyond %s", h.watcher.Revealed, h.flushed)
	}
	if h.commit.Done() {
		t.Fatal("the commit returned before the primary flushed it")
	}

	// This is the gain: once the primary has flushed, the proxy has no need to.
	h.proxyDisk.HoldFlushes()
	h.primaryDisk.ReleaseFlushes()
	bed.Must(h.commit.Wait())
	h.proxyDisk.ReleaseFlushes()

	h.watcher.ReadTo(h.durable)
	requireSameData(bed, h.primary, h.standby)
	if s := h.proxy.Status(); s.EarlyBytes < int64(h.durable-h.flushed) || s.RetractedBytes != 0 {
		t.Errorf("%d bytes came early and were right: %+v", h.durable-h.flushed, s)
	}
}

func TestHeldTailStaysHeldAcrossACrash(t *testing.T) {
	bed := parallelBed(t)
	h := holdCommit(bed)

	h.proxy.Kill()
	h.proxy.Start()
	h.proxy.WaitFor("the recovered tail", func(s testbed.Status) bool { return isStreaming(s) && s.Durable.LSN >= h.durable })
	h.standby.WaitFor("select status = 'streaming' from pg_stat_wal_receiver")
	h.requireHidden(bed)

	h.primaryDisk.ReleaseFlushes()
	bed.Must(h.commit.Wait())
	requireSameData(bed, h.primary, h.standby)
}

func TestTailThatThePrimaryLostIsRetracted(t *testing.T) {
	bed := parallelBed(t)
	h := holdCommit(bed)

	// As after a power cut: what was written and never flushed is gone.
	h.primary.Kill()
	wal := readFile(bed, h.primary.WALDir(), h.segment)
	clear(wal[h.flushed%defaultSegment:])
	bed.WriteFile(filepath.Join(h.primary.WALDir(), h.segment), string(wal))
	h.primaryDisk.ReleaseFlushes()
	h.primary.Start()

	h.primary.SQL("insert into t values ('from the second life')")
	requireSameData(bed, h.primary, h.standby)
	if found := h.standby.SQL(fmt.Sprintf("select count(*) from t where v = '%s'", unflushedRow)); found != "0" {
		t.Error("the standby has the row that the primary lost")
	}
	if s := h.proxy.Status(); s.RetractedBytes == 0 || s.LostCommits != 0 {
		t.Errorf("want a retraction, and no acknowledged commit lost: %+v", s)
	}
	requireSameSegments(bed, h.primary, h.proxy.WALDir())
}
