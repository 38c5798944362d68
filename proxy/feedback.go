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

// feedback passes the oldest hold of any client or slot to the upstream.
type feedback struct {
	server *Server
	wake   chan struct{}

	mu      sync.Mutex
	current status.Feedback
}

func newFeedback(s *Server) *feedback { return &feedback{server: s, wake: make(chan struct{}, 1)} }

// refresh has the feedback computed again at once.
func (f *feedback) refresh() { signal(f.wake) }

func (f *feedback) run(ctx context.Context) {
	s := f.server
	told := toldHolds{eras: erasOf(f.gather())}
	var connection uint64
	var repeat time.Time
	for {
		holds, now := f.gather(), s.clock.Now()
		current, toProxy := s.acker.connection()
		if current != connection {
			connection, repeat = current, now
			told.reconnected()
		}
		if eras := erasOf(holds); connection != 0 && (!told.is(eras) || !now.Before(repeat)) {
			repeat = now.Add(feedbackInterval)
			steps := told.feedbackSteps(eras)
			if toProxy { // it takes each message at its word, and sees to the primary itself
				combined := f.status()
				steps = []hold{{combined.Xmin, combined.CatalogXmin}}
			}
			var frames []byte // one write, so that a cleared hold is back in microseconds
			for _, step := range steps {
				frames = protocol.Feedback{Time: now, Xmin: step.Xmin, CatalogXmin: step.CatalogXmin}.Append(frames)
			}
			s.acker.sendFrames(connection, frames)
		}
		select {
		case <-ctx.Done():
			return
		case <-f.wake:
		case <-s.clock.After(choreInterval): // for slots that have been stored since
		}
	}
}

// gather returns every hold, and publishes the oldest.
func (f *feedback) gather() (holds []hold) {
	var combined status.Feedback
	add := func(h hold, kind, name string) {
		if h != (hold{}) {
			holds = append(holds, h)
			addHold(&combined, h, func() string { return kind + " " + name })
		}
	}
	f.server.slots.eachHold(func(h hold, name string) { add(h, "slot", name) })
	for _, s := range f.server.streams.all() {
		if s.slot == nil {
			add(s.currentHold(), "client", s.name)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.current = combined
	return holds
}

// eachHold visits what the slots hold now, and what they would after a crash.
// The upstream is thus never told more than a restarted proxy knows, and a
// restart never has to lower its hold.
func (t *slotTable) eachHold(visit func(h hold, name string)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.stored {
		visit(s.hold, s.Name)
	}
	for _, s := range t.slots {
		visit(s.hold, s.Name)
	}
}

func (f *feedback) status() status.Feedback {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}
