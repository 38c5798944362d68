package main

// This file has the rounds that try to make a proxy acknowledge the wrong early bytes.

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
	"github.com/walproxy/walproxy/internal/wal"
)

var layout = wal.Layout{SegmentSize: 1 << 20, PageSize: 8192}

// manyPages writes about 250 kB of small records, which the WAL buffers hold.
const manyPages = "select count(pg_logical_emit_message(true, 'soak', repeat('x', 200))) from generate_series(1, 1000)"

// awaitAhead fails unless the tap earns its trust again.
func (s *soak) awaitAhead() {
	if !s.ahead {
		return
	}
	for _, m := range s.tapped() {
		m.WaitFor("acknowledgements ahead", func(state testbed.Status) bool { return state.Ahead.Active })
	}
}

// crashWithAHole is a power loss in which the disk kept the later pages of a write, and not the first.
// The tap outlives it, and so may its connections, where a proxy has yet to hear of the crash.
func (s *soak) crashWithAHole() {
	s.awaitAhead()
	flushed := s.strandWrite()
	path := filepath.Join(s.primary.WALDir(), s.primary.SegmentName(flushed+1))
	for _, m := range s.tapped() {
		if s.random.IntN(2) == 0 {
			s.inflict(s.stall(m.links[s.primary]))
		}
	}
	s.primary.Kill()
	s.primary.disk.ReleaseFlushes()
	staleEnd := s.punchHole(path, flushed)
	if staleEnd == 0 {
		s.note("crash of the primary that loses a write")
	} else {
		s.note("crash of the primary that leaves valid pages beyond a hole")
	}
	s.primary.Start()
	s.pause(time.Second)
	s.heal()
	s.awaitFreshWAL(flushed, staleEnd)
}

// strandWrite leaves the primary in the flush of a large write, and returns what it had flushed before.
func (s *soak) strandWrite() wal.LSN {
	const moment = 200 * time.Millisecond
	disk := s.primary.disk
	disk.HoldFlushes()
	time.Sleep(moment) // for a commit to get stuck
	s.primary.GoSQL(manyPages)
	time.Sleep(moment)

	disk.SetFlushDelay(10 * moment) // the flush that is held ends, and the next does not
	defer disk.SetFlushDelay(serverFlush)
	disk.ReleaseFlushes()
	time.Sleep(moment)
	disk.HoldFlushes()

	flushed := s.primary.Flushed()
	s.bed.Until("the last flush to end", func() bool {
		before := flushed
		time.Sleep(moment)
		flushed = s.primary.Flushed()
		return flushed == before
	})
	return flushed
}

// punchHole zeroes a segment from a position to the end of the next page. It
// returns the end of the written pages beyond that, or zero.
func (s *soak) punchHole(path string, from wal.LSN) (staleEnd wal.LSN) {
	content, err := os.ReadFile(path)
	s.bed.Must(err)
	pageSize := wal.LSN(layout.PageSize)
	segment := layout.SegmentStart(from)
	holeEnd := min(layout.PageStart(from)+2*pageSize, layout.NextSegment(from))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_SYNC, 0)
	s.bed.Must(err)
	defer file.Close()
	_, err = file.WriteAt(make([]byte, holeEnd-from), layout.Offset(from))
	s.bed.Must(err)

	for page := holeEnd; page < layout.NextSegment(from); page += pageSize {
		if wal.StatesPosition(content[page-segment:], page) {
			staleEnd = page + pageSize
		}
	}
	return staleEnd
}

// awaitFreshWAL fails if a proxy acknowledges ahead between a crash and the end of the stale pages.
func (s *soak) awaitFreshWAL(crash, staleEnd wal.LSN) {
	s.bed.Until("new WAL in place of the stale pages", func() bool {
		passed := true
		for _, m := range s.tapped() {
			// A status is no snapshot, so the positions come from before and after it.
			before := m.Status().Confirmed.LSN
			isAhead := m.Status().Ahead.Active
			after := m.Status().Confirmed.LSN
			if isAhead && before > crash && after < staleEnd {
				s.bed.Fatalf("%s acknowledges ahead at %s, with stale pages up to %s", m.Name, after, staleEnd)
			}
			passed = passed && after >= staleEnd
		}
		return passed
	})
}

// tapATwin has the tap read a copy of the primary, which writes WAL of its own on the same timeline.
func (s *soak) tapATwin() {
	s.note("tap on a diverged copy of the primary")
	name := fmt.Sprint("twin-", s.ledger.count())
	twin := s.bed.Primary(name, testbed.Data(s.bed.BaseBackup(name, s.primary)))
	s.pointTap(twin)
	for _, m := range s.tapped() {
		m.WaitFor("the end of its trust", func(state testbed.Status) bool { return !state.Ahead.Active })
	}
	for began := time.Now(); time.Since(began) < 3*time.Second; s.pause(100 * time.Millisecond) {
		s.primary.GoSQL(manyPages) // past the twin's horizon, so that only its content gives it away
		time.Sleep(200 * time.Millisecond)
		s.bed.Until("the twin to be in front", func() bool {
			twin.SQL(manyPages)
			return twin.Flushed() > s.primary.Flushed()
		})
		for _, m := range s.tapped() {
			if state := m.Status(); state.Ahead.Active {
				s.bed.Fatalf("%s acknowledges another server's WAL: %+v", m.Name, state)
			}
		}
	}
	s.pointTap(s.primary.Postgres)
	twin.Kill()
	s.bed.Must(os.RemoveAll(twin.DataDir))
}
