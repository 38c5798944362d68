package proxy

import (
	"context"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
)

// feedbackInterval repeats the feedback, as a standby does.
const feedbackInterval = 10 * time.Second

// hold keeps rows from vacuum. Each id is epoch<<32 | xid, so that plain
// comparison is right across epochs; zero is none.
type hold struct {
	Xmin        uint64 `json:"xmin"`
	CatalogXmin uint64 `json:"catalog_xmin"`
}

// older reports whether id holds back more than other.
func older(id, other uint64) bool { return id != 0 && (other == 0 || id < other) }

// addHold lowers the combined feedback to cover a hold.
func addHold(combined *status.Feedback, h hold, holder func() string) {
	if older(h.Xmin, combined.Xmin) {
		combined.Xmin, combined.XminHolder = h.Xmin, holder()
	}
	if older(h.CatalogXmin, combined.CatalogXmin) {
		combined.CatalogXmin, combined.CatalogXminHolder = h.CatalogXmin, holder()
	}
}

// feedbackSteps returns the messages that take the primary's slot from one hold to another.
//
// The primary ignores an id older than the slot's unless that is cleared first.
// It also ignores a whole message if either id is in the future, so one client
// could void another's hold. Hence the older id goes first in both fields,
// which holds back at least enough, and the exact pair follows.
func feedbackSteps(from, to hold) []hold {
	cautious := to
	if oldest := min(to.Xmin, to.CatalogXmin); oldest != 0 {
		cautious = hold{oldest, oldest}
	}
	cleared := cautious
	if to.Xmin < from.Xmin {
		cleared.Xmin = 0
	}
	if to.CatalogXmin < from.CatalogXmin {
		cleared.CatalogXmin = 0
	}
	steps := []hold{cleared}
	for _, step := range []hold{cautious, to} {
		if step != steps[len(steps)-1] {
			steps = append(steps, step)
		}
	}
	return steps
}

// feedback passes the oldest hold of any client or slot to the upstream.
type feedback struct {
	server *Server
	wake   chan struct{}

	mu      sync.Mutex
	current status.Feedback
}

func newFeedback(s *Server) *feedback { return &feedback{server: s, wake: make(chan struct{}, 1)} }

// refresh has the feedback computed and sent again.
func (f *feedback) refresh() { signal(f.wake) }

func (f *feedback) run(ctx context.Context) {
	// What the stored slots hold is what the primary was last told, or older.
	var stored status.Feedback
	f.server.slots.addHolds(&stored)
	sent := hold{stored.Xmin, stored.CatalogXmin}
	for {
		var combined status.Feedback
		f.server.slots.addHolds(&combined)
		f.server.streams.addHolds(&combined)
		f.mu.Lock()
		f.current = combined
		f.mu.Unlock()

		next := hold{combined.Xmin, combined.CatalogXmin}
		var frames []byte // one write, so that a cleared hold is back in microseconds
		for _, step := range feedbackSteps(sent, next) {
			frames = protocol.Feedback{Time: f.server.clock.Now(), Xmin: step.Xmin, CatalogXmin: step.CatalogXmin}.Append(frames)
		}
		if f.server.acker.sendFrames(frames) {
			sent = next
		}
		select {
		case <-ctx.Done():
			return
		case <-f.wake:
		case <-f.server.clock.After(feedbackInterval):
		}
	}
}

func (f *feedback) status() status.Feedback {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}
