package fanout

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
)

// paceBurst is how many rounds go out undelayed after a quiet spell, so that a
// lone commit, its early bytes and its confirmation are never held back.
const paceBurst = 4

// sendConfirmed passes on a change in the log that concerns every client.
func (set *Clients) sendConfirmed() {
	m := set.members.Load()
	pushNow(m.synchronous)
	if len(m.asynchronous) > 0 {
		set.wantRound(&set.hasConfirmed)
	}
}

// sendEarly passes on a change in the held tail, which only other proxies see.
func (set *Clients) sendEarly() {
	m := set.members.Load()
	pushNow(m.synchronousEarly)
	if len(m.asynchronousEarly) > 0 {
		set.wantRound(&set.hasEarly)
	}
}

func pushNow(clients []*Client) {
	if len(clients) == 0 {
		return
	}
	scratch := batches.Get().(*batch)
	defer batches.Put(scratch)
	for _, c := range clients {
		c.sender.push(scratch)
	}
}

func (set *Clients) wantRound(news *atomic.Bool) {
	alreadyWanted := news.Swap(true)
	if !alreadyWanted {
		set.roundWanted.Wake()
	}
}

// sendRounds serves the asynchronous clients until ctx ends.
func (set *Clients) sendRounds(ctx context.Context) {
	var pace pacing
	scratch := new(batch)
	for {
		select {
		case <-ctx.Done():
			return
		case <-set.roundWanted:
		}
		interval := max(0, set.settings.Get().Clients.BatchDelay-time.Duration(set.delayed.Swap(0)))
		if wait := pace.next(time.Now(), interval); wait > 0 {
			backoff.Sleep(ctx, wait)
		}
		for _, c := range set.takeNews() {
			if woke := c.sender.push(scratch); woke {
				runtime.Gosched() // a thousand runnable goroutines would keep the upstream's waiting
			}
		}
	}
}

// takeNews returns the clients that this round is for. News that comes from now on wants another.
func (set *Clients) takeNews() []*Client {
	set.hasEarly.Store(false)
	confirmed := set.hasConfirmed.Swap(false)
	m := set.members.Load()
	if confirmed {
		return m.asynchronous
	}
	return m.asynchronousEarly
}

// pacing spaces rounds out like a token bucket.
type pacing struct{ due time.Time }

// next returns how long to delay a round that is wanted now.
func (p *pacing) next(now time.Time, interval time.Duration) time.Duration {
	if earliest := now.Add(-paceBurst * interval); p.due.Before(earliest) {
		p.due = earliest
	}
	p.due = p.due.Add(interval)
	return min(interval, p.due.Sub(now))
}
