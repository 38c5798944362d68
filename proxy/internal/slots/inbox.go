package slots

import (
	"sync"

	"github.com/walproxy/walproxy/internal/wal"
)

// This file spares a streaming client the wait for mu, under which others walk
// all the slots. Commits may be waiting for that client's next report.
//
// A report is left in the inbox, and whoever takes mu first applies all that is
// there. So nobody can tell it from a report that waited its turn.

// report is the latest that a slot's client has said.
type report struct {
	flushed  wal.LSN // zero for no news
	xmins    Xmins
	hasXmins bool
	// isPosted is set while the slot is on the inbox's list.
	isPosted bool
}

type inbox struct {
	mu     sync.Mutex // guards posted, and each slot's report
	posted []*slot
}

// post has write amend a slot's report.
func (t *Table) post(s *slot, write func(*report)) {
	t.inbox.mu.Lock()
	write(&s.report)
	if !s.report.isPosted {
		s.report.isPosted = true
		t.inbox.posted = append(t.inbox.posted, s)
	}
	t.inbox.mu.Unlock()
	if t.mu.TryLock() {
		t.applyReports()
		t.mu.Unlock()
	}
}

// lock takes mu. Nothing else may.
func (t *Table) lock() {
	t.mu.Lock()
	t.applyReports()
}

// applyReports needs mu.
func (t *Table) applyReports() {
	t.inbox.mu.Lock()
	defer t.inbox.mu.Unlock()
	for _, s := range t.inbox.posted {
		t.apply(s, s.report)
		s.report = report{}
	}
	clear(t.inbox.posted)
	t.inbox.posted = t.inbox.posted[:0]
}

func (t *Table) apply(s *slot, r report) {
	if r.flushed != 0 {
		if Older(uint64(r.flushed), uint64(s.Restart)) && !s.temporary {
			t.links.wake()
		}
		s.Restart = r.flushed
		s.Invalidated = false
		s.news.any = true
		s.news.position = true
	}
	if r.hasXmins && s.hasClientsXmins.Load() { // or else they came just before an invalidation
		s.Xmins = r.xmins
		s.news.any = true
	}
}
