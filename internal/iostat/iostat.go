// Package iostat counts I/O by who asked and what was done, as pg_stat_io does.
package iostat

import (
	"sync/atomic"
	"time"
)

// Who is the part of the proxy that asked.
type Who int

// The parts that do I/O.
const (
	Client      Who = iota
	Writer          // stores, compares and flushes incoming WAL
	Mark            // sums confirmed WAL and stores the mark
	Preparation     // makes segment files ahead of need
	Recovery
	Archiver
	Console
	whoCount
)

// Op is what was done, and where.
type Op int

// The operations.
const (
	MemoryRead Op = iota
	FileRead
	Write
	Sync
	opCount
)

var (
	whoNames = [whoCount]string{"client", "writer", "mark", "preparation", "recovery", "archiver", "console"}
	opNames  = [opCount]struct{ op, source string }{
		MemoryRead: {"read", "memory"},
		FileRead:   {"read", "file"},
		Write:      {"write", "file"},
		Sync:       {"fsync", "file"},
	}

	epoch = time.Now()
)

// Table is a set of counters, safe for concurrent use. The zero value is ready.
type Table struct {
	cells [whoCount][opCount]cell
}

type cell struct {
	count, bytes, nanos atomic.Uint64
	// quick is set while the operations are so short that timing each would show in a profile.
	quick atomic.Bool
}

const (
	quickOperation = 100 * time.Microsecond
	sampleOneIn    = 16
)

// Timer is an operation under way.
type Timer struct {
	cell  *cell
	began time.Duration
	// weight is how many operations this one's time stands for, or zero if it is not timed.
	weight time.Duration
}

// Start counts an operation. Of quick ones it times a sample, which stands for the rest.
func (t *Table) Start(who Who, op Op) Timer {
	c := &t.cells[who][op]
	n := c.count.Add(1)
	switch {
	case !c.quick.Load():
		return Timer{c, t.Now(), 1}
	case n%sampleOneIn == 0:
		return Timer{c, t.Now(), sampleOneIn}
	}
	return Timer{cell: c}
}

// Stop ends the operation.
func (timer Timer) Stop(bytes int) {
	timer.cell.bytes.Add(uint64(bytes))
	if timer.weight > 0 {
		took := time.Since(epoch) - timer.began
		timer.cell.nanos.Add(uint64(took * timer.weight))
		timer.cell.quick.Store(took < quickOperation)
	}
}

// Now is a start time for Since. It reads the monotonic clock alone, at half the cost of time.Now.
func (*Table) Now() time.Duration { return time.Since(epoch) }

// Since counts an operation that began at a time from Now, and returns how long it took.
func (t *Table) Since(who Who, op Op, bytes int, began time.Duration) time.Duration {
	took := t.Now() - began
	t.Add(who, op, bytes, took)
	return took
}

// Add counts an operation. Reads from memory pass no time: the clock would cost more than they do.
func (t *Table) Add(who Who, op Op, bytes int, took time.Duration) {
	cell := &t.cells[who][op]
	cell.count.Add(1)
	if bytes > 0 {
		cell.bytes.Add(uint64(bytes))
	}
	if took > 0 {
		cell.nanos.Add(uint64(took))
	}
}

// Row is one counter.
type Row struct {
	Who     string  `json:"who"`
	Op      string  `json:"op"`
	Source  string  `json:"source"`
	Count   uint64  `json:"count"`
	Bytes   uint64  `json:"bytes"`
	Seconds float64 `json:"seconds"`
}

// Rows returns the counters that have counted anything.
func (t *Table) Rows() []Row {
	rows := []Row{}
	for who := range whoCount {
		for op := range opCount {
			if cell := &t.cells[who][op]; cell.count.Load() > 0 {
				rows = append(rows, Row{whoNames[who], opNames[op].op, opNames[op].source,
					cell.count.Load(), cell.bytes.Load(), time.Duration(cell.nanos.Load()).Seconds()})
			}
		}
	}
	return rows
}

// HitRate is the share of clients' bytes that came from memory, or 1 before there are any.
func (t *Table) HitRate() float64 {
	memory := t.cells[Client][MemoryRead].bytes.Load()
	file := t.cells[Client][FileRead].bytes.Load()
	if file == 0 {
		return 1
	}
	return float64(memory) / float64(memory+file)
}
