package test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestUnflushedCommitIsDurableButHidden(t *testing.T) {
	bed := parallelBed(t)
	h := holdCommit(bed)
	if !bytes.Contains(readFile(bed, h.proxy.WALDir(), h.segment+".partial"), []byte(unflushedRow)) {
		t.Error("the row is not in the proxy's segment")
	}

	h.primary.WaitFor(fmt.Sprintf("select reply_time > '%s' from pg_stat_replication", h.primary.SQL("select now()")))
	reported := h.primary.LSN("select greatest(write_lsn, flush_lsn, replay_lsn) from " + testbed.Streams)
	if reported > h.flushed {
		t.Errorf("the proxy reported %s, beyond %s", reported, h.flushed)
	}
	h.requireHidden(bed)
	h.watcher.Ping()
	if h.watcher.Revealed > h.flushed {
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
	h.proxy.WaitFor("the recovered tail", func(s testbed.Status) bool {
		return isStreaming(s) && s.Durable.LSN >= h.durable
	})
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
