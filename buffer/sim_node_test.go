package buffer

import (
	"errors"
	"strings"
	"syscall"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/testing/simdisk"
)

// node is a proxy's host. It does with its Log what package proxy does.
type node struct {
	*world
	name                 string
	disk                 *simdisk.Disk
	options              Options
	upstream, downstream *node // nil upstream is the primary
	// full refuses new files and growth; copyOnWrite then refuses every write.
	full, copyOnWrite bool

	process
	promises
}

// process is all that a crash ends.
type process struct {
	log        *Log
	connection *connection
	tap        *tap
	standbys   [2]standby
	taken      need
	forking    bool
	// flushFailed means that the log must have stopped.
	flushFailed bool
	// checked is the state at the last check.
	checked State
}

func newNode(w *world, name string, upstream *node) *node {
	n := &node{world: w, name: name, disk: simdisk.New(w.random), upstream: upstream, copyOnWrite: w.oneIn(2)}
	if upstream != nil {
		upstream.downstream = n
	}
	n.options = Options{FS: n.disk, Memory: pick[int64](w, 512, 1024, 2560, 4096), DirectIO: w.oneIn(8)}
	n.disk.Before = n.beforeIO
	n.disk.Synced = func(string) {
		if !w.calm && w.oneIn(w.overlapOdds) {
			w.overlap(n)
		}
	}
	// Segments tear as finely for their size as real ones do. The mark relies on a real sector.
	sector := pick(w, 32, 64, 128)
	n.disk.SectorSize = func(name string) int {
		if strings.HasPrefix(name, format.MarkName) {
			return format.SectorSize
		}
		return sector
	}
	return n
}

// crashed is the panic that ends a node's process.
type crashed struct{}

func (n *node) beforeIO(op simdisk.Op, name string) error {
	if n.calm {
		return nil
	}
	isFlush := op == simdisk.Sync || op == simdisk.SyncDir
	rarity := 4
	if isFlush {
		rarity = 1
	}
	if n.oneIn(n.overlapOdds * rarity * rarity) {
		n.overlap(n)
	}
	if n.oneIn(n.crashOdds * rarity / 2) {
		n.note("crash at ", op, " ", name)
		n.crash()
	}
	var err error
	switch {
	case n.oneIn(n.errorOdds * rarity * rarity / 2):
		err = syscall.EIO
		if isFlush {
			n.flushFailed = true
			n.counts["failed flushes"]++
		}
	case n.full && (op == simdisk.Create || op == simdisk.Grow || (n.copyOnWrite && op == simdisk.Write)):
		err = syscall.ENOSPC
	default:
		if op == simdisk.Rename && strings.HasPrefix(name, format.WALDir) && !strings.Contains(name, ".") {
			n.counts["segments recycled"]++
		}
		return nil
	}
	n.faults++
	n.note(op, " ", name, ": ", err)
	return err
}

// attempt runs an operation. excused says that it failed, and that a fault explains it.
func (n *node) attempt(operation func() error) (excused bool, err error) {
	faults := n.faults
	err = operation()
	if err != nil {
		n.note("error: ", err)
	}
	return err != nil && (n.faults > faults || n.hasFailed()), err
}

// succeeds runs an operation that only a fault may fail.
func (n *node) succeeds(operation func() error) bool {
	excused, err := n.attempt(operation)
	if err != nil && !excused {
		n.failf("%s failed with no fault to explain it: %w", n.name, err)
	}
	return err == nil
}

func (n *node) hasFailed() bool { return n.log != nil && n.log.err != nil }

// quietly runs the simulation's own I/O, free of faults.
func (w *world) quietly(do func()) {
	calm := w.calm
	w.calm = true
	do()
	w.calm = calm
}

func (n *node) start() {
	var log *Log
	started := n.succeeds(func() (err error) {
		log, err = Open(n.options)
		if errors.Is(err, ErrEmpty) && n.timeline == 0 {
			log, err = n.create()
		}
		return err
	})
	if !started || log == nil {
		n.full = n.full && n.oneIn(2)
		n.down(false)
		return
	}
	n.log = log
	n.checkRecovery()
	n.exitIfFailed()
}

func (n *node) create() (*Log, error) {
	start := n.between(n.primary.Start, n.primary.flushed)
	timeline := n.primary.history.TimelineAt(start)
	if n.upstream != nil {
		if n.upstream.log == nil {
			return nil, nil
		}
		state := n.upstream.log.State()
		start = state.Confirmed
		timeline = state.Timeline
	}
	return Create(n.options, tinyLayout, timeline, start, n.historiesAfter(1, timeline))
}

func (n *node) crash() {
	if n.forking {
		n.counts["crashes in a fork"]++
	} else if n.log == nil {
		n.counts["crashes in recovery"]++
	}
	panic(crashed{})
}

// blackout takes the primary and the proxy at the worst time, with early WAL that neither has flushed.
func (n *node) blackout() {
	for range 2 {
		n.primaryWrites()
		n.useTap()
		n.check()
	}
	n.primaryCrashes()
	n.down(true)
}

// exitIfFailed lets a failed log live on for a few steps, as a process takes time to exit.
func (n *node) exitIfFailed() {
	if n.log != nil && n.flushFailed && !n.hasFailed() {
		n.failf("%s goes on after a failed flush", n.name)
	}
	if n.hasFailed() && n.oneIn(2) {
		n.down(false)
	}
}

func (n *node) down(powerLoss bool) {
	n.endProcess()
	if powerLoss {
		n.note("power loss")
		n.counts["power losses"]++
		n.disk.PowerLoss()
	} else {
		n.note("process ends")
		n.counts["crashes"]++
		n.disk.Crash()
	}
}

func (n *node) endProcess() {
	if n.downstream != nil && n.downstream.connection != nil {
		n.downstream.connection.reader = nil
	}
	if c := n.connection; c != nil && c.reader != nil {
		c.reader.Close()
	}
	n.process = process{}
}

// stop is a clean shutdown.
func (n *node) stop() {
	for i := range n.standbys {
		n.standbys[i].close()
	}
	if n.downstream != nil {
		n.downstream.disconnect()
	}
	log := n.log
	failed := n.hasFailed()
	n.endProcess()
	if excused, err := n.attempt(log.Close); err != nil && !excused && !failed {
		n.failf("%s cannot close its log: %w", n.name, err)
	}
	if open := n.disk.OpenFiles(); open != 0 {
		n.failf("%s left %d files open", n.name, open)
	}
	n.endProcess()
}

func (n *node) flush() { n.log.Flush(n.check) }

func (n *node) toggleFull() {
	n.full = !n.full && n.oneIn(2)
	if n.full {
		n.counts["full disks"]++
	}
}

// forget is retention, which at its cap spares nobody.
func (n *node) forget() {
	below := n.log.State().Confirmed
	if !n.oneIn(4) {
		below = n.log.Needed()
		if n.downstream != nil {
			below = min(below, n.downstream.acknowledged)
		}
	}
	n.log.Forget(below)
}

// makeRoom is a writer that has outrun retention.
func (n *node) makeRoom() {
	n.succeeds(func() error {
		return n.log.MakeRoom(n.log.State().Received, 0, func() {
			n.counts["writers that made room"]++
			n.forget()
		})
	})
}

// handover fences the log and releases its tail to a standby, which may then be promoted.
func (n *node) handover() {
	fence := func() error { return n.log.Fence(n.timeline) }
	if !n.log.State().Fenced || n.oneIn(2) {
		n.disconnect()
		if !n.succeeds(fence) {
			return
		}
		n.fenced = true
	}
	var end lsn
	done := !n.oneIn(4) && n.succeeds(func() (err error) {
		end, err = n.log.Release()
		return err
	})
	if n.connection != nil && n.connection.feed != n.log.feed { // trimming the tail ends a feed
		n.disconnect()
	}
	if !done {
		return
	}
	released := n.checkRelease(end)
	if n.upstream == nil && n.timeline == n.primary.Timeline && !n.oneIn(3) {
		n.counts["handovers"]++
		if n.promise.to == n.primary && n.acknowledged > n.log.State().Confirmed {
			n.counts["handovers of commits acknowledged ahead"]++
		}
		if released != n.primary { // an earlier life's tail wins after all
			released.flushed = released.End()
			n.truth[n.timeline] = released
		}
		n.promote(released, end)
	}
}

func (n *node) resume() {
	state := n.log.State()
	force := n.oneIn(3)
	if !state.Fenced {
		return
	}
	unfence := func() error { return n.log.Unfence(force) }
	if state.Released > state.Confirmed && !force {
		if _, err := n.attempt(unfence); err == nil {
			n.failf("%s lifted its fence with released WAL unproven", n.name)
		}
		return
	}
	n.disconnect()
	n.fenced = false
	n.succeeds(unfence)
}

// finish cuts the power once more, and then expects the node to catch up.
func (n *node) finish() {
	n.full = false
	n.down(true)
	n.start()
	n.fenced = false
	n.succeeds(func() error { return n.log.Unfence(true) })
	caughtUp := func() bool {
		return n.timeline == n.primary.Timeline && min(n.acknowledged, n.checked.Confirmed) >= n.primary.flushed
	}
	for turn := 0; !caughtUp() && !n.stranded && (n.upstream == nil || !n.upstream.stranded); turn++ {
		if turn == 1000 {
			n.failf("%s does not catch up once the faults have ended", n.name)
		}
		n.note("catch up")
		n.receive()
		n.check()
		if n.upstream != nil {
			n.upstream.sendDownstream()
		}
		if n.log.State().Confirmed >= n.primary.flushed || n.connection == nil {
			n.succeeds(n.log.flushAndMark)
			n.check()
		}
	}
	n.succeeds(n.log.maintain)
	n.checkKept(n.log.State())
	n.checkSetAside()
}
