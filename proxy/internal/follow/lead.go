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
	bulkConfirmation = 64 << 10
)

// leadMeter measures how long before their confirmation the tap's bytes arrive.
// A lead saves a commit at most the time of one flush here.
type leadMeter struct {
	histogram  prometheus.Histogram
	active     atomic.Bool
	flushNanos atomic.Int64 // a moving average

	mu       sync.Mutex
	arrivals []arrival
	end      wal.LSN // of the last confirmation
	samples  leadSamples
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
	m.active.Store(active)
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
		m.samples.gain += min(lead, time.Duration(m.flushNanos.Load()))
	}
	m.arrivals = append(m.arrivals[:0], m.arrivals[passed:]...)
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
