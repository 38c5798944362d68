package session

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/status"
)

const (
	// stuckAfter refusals in a row show a client that will not get on by itself.
	stuckAfter = 2
	// refusalMemory is longer than the 5 s after which standbys and pg_receivewal try again.
	refusalMemory = 15 * time.Second
	mostRefused   = 100
)

// Refusals keeps track of the clients whose START_REPLICATION fails. The zero value is ready.
type Refusals struct {
	mu     sync.Mutex
	recent map[asker]refused
}

// asker is a client, over all its connections.
type asker struct{ name, host string }

func askerAt(name, address string) asker {
	host, _, _ := net.SplitHostPort(address) // streams come over TCP alone
	return asker{name: name, host: host}
}

type refused struct {
	status.Refusal
	last time.Time
}

func (r *Refusals) note(who asker, cause error, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expire(now)
	entry, known := r.recent[who]
	if !known && len(r.recent) >= mostRefused {
		return
	}
	if !known {
		entry.Refusal = status.Refusal{ApplicationName: who.name, Host: who.host, Since: now}
	}
	entry.Error = cause.Error()
	entry.Count++
	entry.last = now
	if r.recent == nil {
		r.recent = map[asker]refused{}
	}
	r.recent[who] = entry
}

// expire needs mu.
func (r *Refusals) expire(now time.Time) {
	maps.DeleteFunc(r.recent, func(_ asker, entry refused) bool { return now.Sub(entry.last) > refusalMemory })
}

// Stuck returns those that are refused again and again, and have not got WAL since.
func (r *Refusals) Stuck(streaming []status.Client, now time.Time) []status.Refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expire(now)
	for _, client := range streaming {
		who := askerAt(client.ApplicationName, client.Address)
		isServed := client.State == status.Streaming || client.MemoryBytes+client.DiskBytes > 0
		if isServed && client.Since.After(r.recent[who].last) {
			delete(r.recent, who)
		}
	}
	stuck := []status.Refusal{}
	for _, entry := range r.recent {
		if entry.Count >= stuckAfter {
			stuck = append(stuck, entry.Refusal)
		}
	}
	slices.SortFunc(stuck, func(a, b status.Refusal) int {
		return cmp.Or(cmp.Compare(a.ApplicationName, b.ApplicationName), cmp.Compare(a.Host, b.Host))
	})
	return stuck
}
