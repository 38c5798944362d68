package proxy

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// worthwhileGain is about what the tap's extra wake-ups cost a commit on a busy host.
	worthwhileGain = 100 * time.Microsecond
	// fewestSamples keeps one slow moment from deciding.
	fewestSamples = 50
	// bulkConfirmation is a size that tells nothing about commits. The filler of
	// one segment switch comes in over a hundred such pieces, and would outvote them.
	bulkConfirmation = 64 << 10
)

// leadMeter measures how long before their confirmation the tap's bytes arrive.
// A lead saves a commit at most the time of one flush here.
type leadMeter struct {
	active     atomic.Bool
	flushNanos atomic.Int64 // a moving average

	mu       sync.Mutex
	arrivals []arrival
	end      lsn // of the last confirmation
	samples  leadSamples
}

type arrival struct {
	end lsn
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

func (m *leadMeter) flushed(took time.Duration) {
	flushes.Observe(took.Seconds())
	average := m.flushNanos.Load()
	m.flushNanos.Store(average + (int64(took)-average)/8)
}

// measure starts or stops measuring, from nothing.
func (m *leadMeter) measure(active bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.arrivals, m.samples = nil, leadSamples{}
	m.active.Store(active)
}

func (m *leadMeter) arrived(end lsn) {
	const mostArrivals = 1024
	m.mu.Lock()
	defer m.mu.Unlock()
	if end > m.end && len(m.arrivals) < mostArrivals {
		m.arrivals = append(m.arrivals, arrival{end, time.Now()})
	}
}

func (m *leadMeter) confirmed(end lsn) {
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
		leads.Observe(lead.Seconds())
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

// tapPolicy decides, for tap_mode auto, when to rest the tap and for how long.
type tapPolicy struct {
	poorRounds int
	rest       time.Duration
}

const (
	// poorRoundsToRest lets a short poor spell pass without a rest.
	poorRoundsToRest = 4
	shortestRest     = 5 * time.Second
	longestRest      = time.Minute
)

// judge takes one round's mean gain, and returns how long to rest, or zero to go on.
func (p *tapPolicy) judge(gain time.Duration) time.Duration {
	if gain >= worthwhileGain {
		*p = tapPolicy{}
		return 0
	}
	if p.poorRounds++; p.poorRounds < poorRoundsToRest {
		return 0
	}
	p.poorRounds, p.rest = 0, min(max(shortestRest, 2*p.rest), longestRest)
	return p.rest
}
