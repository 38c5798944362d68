package follow

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// fewestSamples keeps one slow moment from deciding.
	fewestSamples = 50
	// bulkConfirmation is a size that tells nothing about commits. The filler of
	// one segment switch comes in over a hundred such pieces, and would outvote them.
	bulkConfirmation  = 64 << 10
	roundTripInterval = time.Second
)

// leadMeter measures how long before their confirmation the tap's bytes arrive.
// A lead saves a commit at most what it hides: one flush here and, if the bytes
// are acknowledged ahead, the round trip too. The way to a far proxy is taken to be longer than any lead.
type leadMeter struct {
	histogram  prometheus.Histogram
	active     atomic.Bool
	flushNanos atomic.Int64 // a moving average

	mu       sync.Mutex
	arrivals []arrival
	end      wal.LSN // of the last confirmation
	samples  leadSamples
	trips    roundTrips
	// hasFarQuorum is set while commits wait for a proxy that reports ahead.
	hasFarQuorum bool
}

// roundTrips time the link to a tap whose bytes may be acknowledged ahead.
type roundTrips struct {
	wanted bool
	asked  time.Time
	// open is set while a question is unanswered.
	open bool
	last time.Duration
}

type arrival struct {
	end wal.LSN
	at  time.Time
}

// leadSamples sum over confirmations. One whose bytes had not come early has no lead.
type leadSamples struct {
	count      int
	lead, gain time.Duration
}

func (s leadSamples) means() (lead, gain time.Duration) {
	return s.lead / time.Duration(s.count), s.gain / time.Duration(s.count)
}

func newLeadMeter() *leadMeter {
	return &leadMeter{histogram: metrics.NewHistogram("early_lead_seconds",
		"How long before its confirmation WAL came from the tap, when it did.")}
}

func (m *leadMeter) flushed(took time.Duration) {
	average := m.flushNanos.Load()
	m.flushNanos.Store(average + (int64(took)-average)/8)
}

// measure starts or stops measuring, from nothing.
func (m *leadMeter) measure(active bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.arrivals = nil
	m.samples = leadSamples{}
	m.trips = roundTrips{}
	m.active.Store(active)
}

// setAhead counts the gain of acknowledging ahead. That must not wait until the
// tap has earned its trust, or a rest would come first.
func (m *leadMeter) setAhead(ahead bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trips = roundTrips{wanted: ahead}
}

// startRoundTrip reports whether to ask the tap for a reply now.
func (m *leadMeter) startRoundTrip() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.trips.wanted || m.trips.open || time.Since(m.trips.asked) < roundTripInterval {
		return false
	}
	m.trips.asked = time.Now()
	m.trips.open = true
	return true
}

func (m *leadMeter) endRoundTrip() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.trips.open {
		m.trips.last = time.Since(m.trips.asked)
		m.trips.open = false
	}
}

func (m *leadMeter) arrived(end wal.LSN) {
	const mostArrivals = 1024
	m.mu.Lock()
	defer m.mu.Unlock()
	if end > m.end && len(m.arrivals) < mostArrivals {
		m.arrivals = append(m.arrivals, arrival{end, time.Now()})
	}
}

// confirmed takes a sample: the time since the first arrival that reached end.
func (m *leadMeter) confirmed(end wal.LSN) {
	if !m.active.Load() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	isCommit := end-m.end < bulkConfirmation
	m.end = end
	passed := 0
	for passed < len(m.arrivals) && m.arrivals[passed].end < end {
		passed++
	}
	if isCommit {
		m.samples.count++
	}
	if isCommit && passed < len(m.arrivals) {
		lead := time.Since(m.arrivals[passed].at)
		m.histogram.Observe(lead.Seconds())
		m.samples.lead += lead
		m.samples.gain += m.gainOf(lead)
	}
	m.arrivals = append(m.arrivals[:0], m.arrivals[passed:]...)
}

// gainOf needs mu.
func (m *leadMeter) gainOf(lead time.Duration) time.Duration {
	if m.trips.wanted && m.hasFarQuorum {
		return lead
	}
	return min(lead, time.Duration(m.flushNanos.Load())+m.trips.last)
}

func (m *leadMeter) setFarQuorum(has bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hasFarQuorum = has
}

// take returns the samples so far and starts anew, once there are enough.
func (m *leadMeter) take() (leadSamples, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	samples := m.samples
	if samples.count < fewestSamples {
		return leadSamples{}, false
	}
	m.samples = leadSamples{}
	return samples, true
}
