package tap

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/walproxy/walproxy/internal/wal"
)

// reader reads and checks new WAL once for all the connections that have caught up.
//
// It keeps no WAL and no file of its own. In each round, the newest of the
// connections that are at one place reads for them all. So none is sent a byte
// that was read, or that comes from a file that was opened, before it began: the
// primary may have crashed since, and written other WAL at the same positions.
//
// It never waits for a proxy. One that can take no more loses its seat, and catches up by itself.
type reader struct {
	mu    sync.Mutex
	seats []*seat // newest first
	// These only save allocations.
	waiting, party party
}

// seat is one connection. While it is seated, its tailer and its audience belong to the reader.
type seat struct {
	audience
	tailer *tailer
	// number rises with each connection, and is taken before that opens a file.
	number uint64
	// nudged asks the connection's own goroutine to carry on.
	nudged chan struct{}
}

func newSeat(number uint64, t *tailer, to audience) *seat {
	return &seat{audience: to, tailer: t, number: number, nudged: make(chan struct{}, 1)}
}

func (s *seat) nudge() {
	select {
	case s.nudged <- struct{}{}:
	default:
	}
}

// join seats a connection, and looks for what was written while it was away.
func (r *reader) join(s *seat) {
	r.mu.Lock()
	r.seats = append(r.seats, s)
	slices.SortFunc(r.seats, func(a, b *seat) int { return cmp.Compare(b.number, a.number) })
	r.mu.Unlock()
	r.advance()
}

// leave gives a connection its tailer back, whether or not it is still seated.
func (r *reader) leave(s *seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unseat(s)
}

func (r *reader) unseat(s *seat) {
	r.seats = slices.DeleteFunc(r.seats, func(other *seat) bool { return other == s })
}

// advance sends every seated connection all that has become valid.
func (r *reader) advance() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for again := true; again; {
		again = r.round()
	}
}

// round serves each party once. It reports whether one was cut short, and so may have more to come.
func (r *reader) round() (cutShort bool) {
	r.waiting = append(r.waiting[:0], r.seats...)
	for len(r.waiting) > 0 {
		r.takeParty()
		if r.serveParty() {
			cutShort = true
		}
	}
	return cutShort
}

// takeParty moves the first waiting seat to the party, with all that are at its place.
func (r *reader) takeParty() {
	first := r.waiting[0]
	r.party = append(r.party[:0], first)
	rest := r.waiting[:0]
	for _, s := range r.waiting[1:] {
		if s.tailer.isBeside(first.tailer) {
			r.party = append(r.party, s)
		} else {
			rest = append(rest, s)
		}
	}
	r.waiting = rest
}

// serveParty reads once for the party. If that is cut short, it unseats those that were the cause.
func (r *reader) serveParty() (cutShort bool) {
	newest := r.party[0].tailer
	cutShort = newest.advance(&r.party)
	for _, s := range r.party[1:] {
		s.tailer.moveTo(newest)
	}
	limit := r.party.limit()
	if !cutShort && limit > 0 {
		return false
	}
	for _, s := range r.party {
		if s.limit() <= limit {
			r.unseat(s)
			s.nudge()
		}
	}
	return true
}

// party is seats at one place, as one audience.
type party []*seat

func (p party) limit() wal.LSN {
	limit := wal.LSN(math.MaxUint64)
	for _, s := range p {
		limit = min(limit, s.limit())
	}
	return limit
}

func (p party) emit(at wal.LSN, data []byte) {
	for _, s := range slices.Backward(p) { // a proxy that keeps reconnecting comes last
		s.emit(at, data)
	}
}
