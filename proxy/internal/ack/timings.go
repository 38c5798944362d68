package ack

import (
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/wal"
)

// timings are the measurements that cannot wait for a scrape. The commit path
// takes them, so none allocates or waits for more than a search in memory.
// Times are readings of uptime.
type timings struct {
	acknowledgement prometheus.Histogram

	mu        sync.Mutex
	confirmed wal.LSN
	// waiting is the confirmations not yet acknowledged. Any beyond its capacity go untimed.
	waiting []confirmation
	// ages says when WAL was confirmed, ever more roughly as it gets older.
	ages []confirmation
}

// confirmation is when a range of WAL was confirmed. In ages, it stands for all up to the next entry.
type confirmation struct {
	from, to wal.LSN
	at       time.Duration
}

const (
	mostWaiting = 256
	// An age is too high by at most ageResolution plus one part in agePrecision.
	// At that rate mostAges covers centuries.
	ageResolution = time.Millisecond
	agePrecision  = 20
	mostAges      = 1536
)

var started = time.Now()

// uptime reads the monotonic clock alone, at half the cost of time.Now.
func uptime() time.Duration { return time.Since(started) }

func newTimings() *timings {
	return &timings{
		acknowledgement: metrics.NewHistogram("acknowledgement_seconds",
			"From the upstream's confirming WAL to its acknowledgement as flushed."),
		waiting: make([]confirmation, 0, mostWaiting),
	}
}

// restart begins an upstream connection, which after a fork may begin further back.
func (t *timings) restart(confirmed wal.LSN, now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ages == nil { // all earlier WAL counts as confirmed now
		t.ages = append(make([]confirmation, 0, mostAges), confirmation{at: now})
	}
	t.confirmed = confirmed
	t.waiting = t.waiting[:0]
	t.ages = t.ages[:max(1, t.agesBelow(confirmed))]
}

// confirm notes how far the log is confirmed. It reads the clock only for news.
func (t *timings) confirm(to wal.LSN, clock func() time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if to <= t.confirmed || t.ages == nil {
		return
	}
	c := confirmation{from: t.confirmed, to: to, at: clock()}
	t.confirmed = to
	if len(t.waiting) < mostWaiting {
		t.waiting = append(t.waiting, c)
	}
	if c.at-t.ages[len(t.ages)-1].at < ageResolution {
		return
	}
	if len(t.ages) == mostAges {
		t.thinAges(c.at)
	}
	t.ages = append(t.ages, c)
}

// thinAges drops each entry that the one before it can stand for. It needs mu.
func (t *timings) thinAges(now time.Duration) {
	kept := t.ages[:1]
	for i := 1; i < len(t.ages)-1; i++ {
		if next := t.ages[i+1].at; next-kept[len(kept)-1].at > (now-next)/agePrecision {
			kept = append(kept, t.ages[i])
		}
	}
	t.ages = append(kept, t.ages[len(t.ages)-1])
}

// acknowledge times the confirmations that a reported flush position covers.
func (t *timings) acknowledge(flush wal.LSN, clock func() time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.waiting) == 0 || t.waiting[0].to > flush {
		return
	}
	now := clock()
	done := 0
	for done < len(t.waiting) && t.waiting[done].to <= flush {
		t.acknowledgement.Observe((now - t.waiting[done].at).Seconds())
		done++
	}
	t.waiting = slices.Delete(t.waiting, 0, done)
}

// age is how long ago the WAL that follows a position was confirmed, or zero if none has been.
func (t *timings) age(at wal.LSN, now time.Duration) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at >= t.confirmed {
		return 0
	}
	return max(0, now-t.ages[t.agesBelow(at+1)-1].at)
}

// agesBelow counts the entries that start below a position. It needs mu.
func (t *timings) agesBelow(at wal.LSN) int {
	return sort.Search(len(t.ages), func(i int) bool { return t.ages[i].from >= at })
}
