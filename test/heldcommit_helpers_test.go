package test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"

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
	at := h.standby.LSN("select greatest(pg_last_wal_receive_lsn(), (select latest_end_lsn from pg_stat_wal_receiver))")
	if at > h.flushed {
		bed.Errorf("the standby knows of %s, beyond %s", at, h.flushed)
	}
}

func eraseUnflushed(bed *testbed.Bed, stopped *testbed.Postgres, segment string, flushed pglogrepl.LSN) {
	bed.Helper()
	wal := readFile(bed, stopped.WALDir(), segment)
	clear(wal[int(flushed)%len(wal):])
	bed.WriteFile(filepath.Join(stopped.WALDir(), segment), string(wal))
}
