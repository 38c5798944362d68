package groupsim

import (
	"fmt"
	"math/rand/v2"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	groupSize = 3
	systemID  = 7
)

var anyTwo, _ = quorum.Parse("ANY 2 (P, Q, R)")

// machine is where a server or a proxy runs.
type machine struct {
	name string
	// id is its place in world.cut.
	id   int
	down bool
}

// world is one history.
type world struct {
	random  *rand.Rand
	servers [groupSize]*server
	proxies [groupSize]*proxy
	// cut has the pairs of machines that cannot reach each other.
	cut [2 * groupSize][2 * groupSize]bool
	// hasTap lets the proxies get WAL before the primary has flushed it.
	hasTap bool
	// ahead lets them acknowledge it.
	ahead bool
	// steadiness is how many steps there are for each that ends halfway.
	steadiness int
	// calm is set once the faults are over. From then on no step is cut short.
	calm bool

	// reigns has every primary that there has been, in the order of promotion.
	reigns []*reign
	// resumed has the standing of each proxy before a `resume`.
	resumed []ballot.Standing
	// unflushed has the records that primaries have lost in crashes.
	unflushed  string
	lastRecord byte

	failure error
	counts  tally
	tracing bool
	trace   []string
}

func newWorld(seed uint64, counts tally) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), counts: counts}
	w.hasTap = !w.oneIn(3)
	w.ahead = w.hasTap && w.oneIn(2)
	w.steadiness = 3 + w.random.IntN(12)
	start := walCopy{history: wal.History{Timeline: 1}, records: w.newRecord()}
	for i := range groupSize {
		name := "ABC"[i : i+1]
		w.servers[i] = &server{
			world:   w,
			machine: machine{name: name, id: i},
			host:    connstring.Host{Name: name, Port: 5432},
			walCopy: start,
			flushed: start.end(),
		}
		w.proxies[i] = &proxy{world: w, machine: machine{name: "PQR"[i : i+1], id: groupSize + i}, index: i}
		w.proxies[i].createLog(w.servers[i], 0)
		w.proxies[i].log.Join()
	}
	w.servers[0].beginReign()
	return w
}

// run returns the first thing that went wrong.
func (w *world) run() error {
	w.settle()
	schedule := w.newSchedule()
	for range 20 + w.random.IntN(160) {
		if w.failure == nil {
			schedule.pick(w.random)(w)
		}
	}
	if w.failure == nil {
		w.lastFailover()
	}
	return w.failure
}

func (w *world) fail(format string, args ...any) {
	if w.failure == nil {
		w.failure = fmt.Errorf(format, args...)
		w.tracing = false
	}
}

// event counts what has just happened to an actor.
func (w *world) event(name string, actor fmt.Stringer) {
	w.counts[name]++
	if w.tracing {
		w.trace = append(w.trace, fmt.Sprintf("%-36s %s", name, actor))
	}
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// cutShort decides whether a step ends halfway.
func (w *world) cutShort() bool { return !w.calm && w.oneIn(w.steadiness) }

// between returns a position from low to high, both included.
func (w *world) between(low, high wal.LSN) wal.LSN {
	return low + wal.LSN(w.random.Uint64N(uint64(high-low)+1))
}

// deliveredOf returns how far a stream gets in one step.
func (w *world) deliveredOf(from, to wal.LSN) wal.LSN {
	if w.calm || !w.oneIn(3) {
		return to
	}
	return w.between(from, to)
}

func (w *world) anyServer() *server { return w.servers[w.random.IntN(groupSize)] }

func (w *world) anyProxy() *proxy { return w.proxies[w.random.IntN(groupSize)] }

func (w *world) connected(a, b machine) bool { return !a.down && !b.down && !w.cut[a.id][b.id] }

// settle gives every proxy a turn at all that it does.
func (w *world) settle() {
	for _, p := range w.proxies {
		p.work()
	}
}
