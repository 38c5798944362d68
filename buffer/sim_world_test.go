package buffer

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

var tinyLayout = wal.Layout{SystemID: 7, SegmentSize: 1024, PageSize: 256}

const stepsPerHistory = 100

// world is one history: a primary, a proxy that follows it, and perhaps a second that follows the first.
type world struct {
	random *rand.Rand
	counts tally
	// deck holds each step as often as this history favours it.
	deck []*step

	lives   []*life
	primary *life
	// truth is the life that each timeline's confirmed bytes come from.
	truth        map[uint32]*life
	historyFiles map[uint32][]byte
	nodes        []*node

	// One I/O call in so many meets each fault, or none if zero.
	crashOdds, errorOdds, overlapOdds int
	// calm turns faults and overlaps off.
	calm bool
	// faults counts the I/O errors so far; an operation may fail if it has met one.
	faults int
	// wrongTaps lets taps send bad bytes.
	wrongTaps bool
	// misplacedTaps lets taps read a copy of the primary, which has gone its own way.
	misplacedTaps bool
	// ahead is upstream.acknowledge on every node.
	ahead bool
	depth int

	tracing bool
	trace   []string
}

// step is one thing that can happen, to the primary or to a node that is up.
type step struct {
	name   string
	weight int
	// optional steps are missing from some histories, so that the others get further.
	optional bool
	needs    need
	run      func(*node)
}

// need is what a step must have to itself, or else it would wait.
type need int

const (
	needWriter need = 1 << iota
	needMaintain
	needMark
	needPrepare
	// needTop is for a step that touches another node or ends the process.
	needTop

	needLocks = needWriter | needMaintain | needMark | needPrepare
)

// allSteps is a function because the steps refer back to it, through the disk's hooks.
func allSteps() []*step {
	return []*step{
		{"primary writes", 12, false, 0, func(n *node) { n.primaryWrites() }},
		{"primary flushes", 8, false, 0, func(n *node) { n.primaryFlushes() }},
		{"primary crashes", 3, true, 0, func(n *node) { n.primaryCrashes() }},
		{"promotion", 1, true, 0, func(n *node) { n.promoteLaggard() }},
		{"receive", 20, false, needLocks, (*node).receive},
		{"receive in place", 8, false, needWriter | needPrepare, (*node).deliver},
		{"impostor", 1, true, needLocks, (*node).meetImpostor},
		{"send to the next proxy", 8, false, 0, (*node).sendDownstream},
		{"disconnect", 1, true, needWriter, (*node).disconnect},
		{"tap", 12, true, needWriter | needPrepare, (*node).useTap},
		{"steady commits", 4, true, needLocks | needTop, (*node).commitSteadily},
		{"power fails everywhere", 2, true, needTop, (*node).blackout},
		{"flush", 10, false, 0, (*node).flush},
		{"mark", 4, false, needMark, func(n *node) { n.succeeds(n.log.advanceMark) }},
		{"maintain", 4, true, needMaintain | needMark | needPrepare, func(n *node) { n.succeeds(n.log.maintain) }},
		{"forget", 2, true, 0, (*node).forget},
		{"make room", 1, true, needLocks, (*node).makeRoom},
		{"standby", 8, true, 0, (*node).serveStandby},
		{"handover", 1, true, needLocks, (*node).handover},
		{"resume", 2, false, needLocks, (*node).resume},
		{"disk fills or frees", 1, true, 0, (*node).toggleFull},
		{"crash", 1, true, needTop, (*node).crash},
		{"stop", 1, true, needTop, (*node).stop},
	}
}

func newWorld(seed uint64, counts tally) *world {
	w := &world{
		random:       rand.New(rand.NewPCG(seed, 0)),
		counts:       counts,
		truth:        map[uint32]*life{},
		historyFiles: map[uint32][]byte{},
	}
	w.crashOdds = pick(w, 0, 50, 150, 400)
	w.errorOdds = pick(w, 0, 0, 60, 300)
	w.overlapOdds = pick(w, 0, 2, 2, 6)
	w.wrongTaps = w.oneIn(5)
	w.misplacedTaps = w.oneIn(5)
	w.ahead = w.oneIn(2)
	for _, s := range allSteps() {
		weight := s.weight * pick(w, 1, 1, 2)
		if s.optional && w.oneIn(3) {
			weight = 0
		}
		for range weight {
			w.deck = append(w.deck, s)
		}
	}
	w.startPrimary([]walgen.Dialect{walgen.Version18, walgen.Version19}[seed%2])
	w.nodes = []*node{newNode(w, "first", nil)}
	if w.oneIn(4) {
		w.nodes = append(w.nodes, newNode(w, "second", w.nodes[0]))
	}
	return w
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) oneIn(odds int) bool { return odds > 0 && w.random.IntN(odds) == 0 }

// between includes both ends.
func (w *world) between(least, most lsn) lsn {
	return least + lsn(w.random.Uint64N(uint64(most-least)+1))
}

// violation ends a history.
type violation struct{ error }

func (w *world) failf(format string, args ...any) { panic(violation{fmt.Errorf(format, args...)}) }

func (w *world) run() (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = cause
		default:
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	for range stepsPerHistory {
		w.takeTurn(pick(w, w.nodes...))
	}
	w.calm = true
	for _, n := range w.nodes {
		n.finish()
	}
	for _, n := range w.nodes {
		n.stop()
	}
	return nil
}

// takeTurn takes a step, during which the node may crash.
func (w *world) takeTurn(n *node) {
	defer func() {
		w.depth = 0
		if cause := recover(); cause == (crashed{}) {
			n.down(w.oneIn(2))
		} else if cause != nil {
			panic(cause)
		}
	}()
	if n.log == nil {
		n.note("start")
		n.start()
		return
	}
	w.take(pick(w, w.deck...), n)
	n.exitIfFailed()
}

func (w *world) take(s *step, n *node) {
	w.counts["steps"]++
	n.note(s.name)
	n.taken |= s.needs & needWriter
	s.run(n)
	n.taken &^= s.needs & needWriter
	n.check()
}

// overlap takes steps while a node is in an I/O call, as its other goroutines would.
func (w *world) overlap(n *node) {
	if n.log == nil || w.depth >= 3 {
		return
	}
	w.depth++
	n.check()
	for range w.random.IntN(6) {
		if s := pick(w, w.deck...); n.canTake(s.needs) {
			w.counts["overlapping steps"]++
			w.take(s, n)
		}
	}
	w.depth--
}

func (n *node) canTake(needs need) bool {
	if needs&(n.taken|needTop) != 0 {
		return false
	}
	for i, lock := range [...]*sync.Mutex{&n.log.writeMu, &n.log.maintainMu, &n.log.markMu, &n.log.prepareMu} {
		if needs&(1<<i) != 0 {
			if !lock.TryLock() {
				return false
			}
			lock.Unlock()
		}
	}
	return true
}

// note adds to the trace, with the positions as they are before the event.
func (n *node) note(event ...any) {
	if !n.tracing {
		return
	}
	what := strings.Repeat("  ", n.depth) + n.name + ": " + fmt.Sprint(event...)
	line := fmt.Sprintf("%-44s primary %d flushed %s", what, n.primary.Timeline, n.primary.flushed)
	if n.log != nil {
		s := n.log.State()
		line += fmt.Sprintf(" | log %d oldest %s mark %s confirmed %s durable %s received %s acknowledged %s",
			s.Timeline, s.Oldest, s.Mark, s.Confirmed, s.Durable, s.Received, n.acknowledged)
	}
	n.trace = append(n.trace, line)
}
