package proxy

import (
	"slices"
	"sort"
	"sync"
	"time"
)

// timings are the measurements that cannot wait for a scrape. The commit path
// takes them, so none allocates or waits for more than a search in memory.
// Times are readings of one monotonic clock.
type timings struct {
	mu        sync.Mutex
	confirmed lsn
	// waiting is the confirmations not yet acknowledged. Any beyond its capacity go untimed.
	waiting []confirmation
	// ages says when WAL was confirmed, ever more roughly as it gets older.
	ages []confirmation
}

// confirmation is when a range of WAL was confirmed. In ages, it stands for all up to the next entry.
type confirmation struct {
	from, to lsn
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

// restart begins an upstream connection, which after a fork may begin further back.
func (t *timings) restart(confirmed lsn, now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ages == nil { // all earlier WAL counts as confirmed now
		t.waiting = make([]confirmation, 0, mostWaiting)
		t.ages = append(make([]confirmation, 0, mostAges), confirmation{at: now})
	}
	t.confirmed, t.waiting = confirmed, t.waiting[:0]
	t.ages = t.ages[:max(1, t.agesBelow(confirmed))]
}

// confirm notes how far the log is confirmed. It reads the clock only for news.
func (t *timings) confirm(to lsn, clock func() time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if to <= t.confirmed || t.ages == nil {
		return
	}
	c := confirmation{t.confirmed, to, clock()}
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
func (t *timings) acknowledge(flush lsn, clock func() time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.waiting) == 0 || t.waiting[0].to > flush {
		return
	}
	now, done := clock(), 0
	for ; done < len(t.waiting) && t.waiting[done].to <= flush; done++ {
		acknowledgements.Observe((now - t.waiting[done].at).Seconds())
	}
	t.waiting = slices.Delete(t.waiting, 0, done)
}

// age is how long ago the WAL that follows a position was confirmed, or zero if none has been.
func (t *timings) age(at lsn, now time.Duration) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at >= t.confirmed {
		return 0
	}
	return max(0, now-t.ages[t.agesBelow(at+1)-1].at)
}

// agesBelow counts the entries that start below a position. It needs mu.
func (t *timings) agesBelow(at lsn) int {
	return sort.Search(len(t.ages), func(i int) bool { return t.ages[i].from >= at })
}
