// Package buffer is walproxy's log: one append-only run of WAL, with its newest
// bytes in a memory ring over PostgreSQL-format segment files.
//
// A data directory holds:
//
//	catalog     the cluster's identity, history checksums and recorded losses
//	mark        one sector, rewritten in place: how far the log is confirmed and durable
//	wal/        segments and history files; a segment is .partial until the mark has passed it
//	sums/       a CRC-32C for each block of each complete segment
//	set-aside/  WAL that a fork or a repair took out of the log; never pruned
//
// Below the mark, any byte that fails its checksum is damage. Beyond it, the
// first invalid record is a torn write and ends the log.
//
// Bytes enter as received, become durable when they are flushed here, and become
// confirmed when the upstream says that it has flushed them. Those beyond
// confirmed are the held tail, which alone can be retracted. The mark follows
// confirmed and durable, and each segment that it passes is sealed: it gets its
// sums and its final name.
//
// A Feed or Hints writes, one call at a time, and its caller then calls Flush.
// Any number of Readers read, and none can hold up a writer. Nothing happens in
// the background unless Run is running, so a test can take each step itself.
package buffer

import (
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

type lsn = pglogrepl.LSN

// endOfLog lies beyond every position.
const endOfLog = ^lsn(0)

var (
	// ErrEmpty means that the directory holds no log yet.
	ErrEmpty = errors.New("no log has been created here")
	// ErrRemoved means that retention has removed a position, or the log began after it.
	ErrRemoved = errors.New("the position is older than the oldest WAL kept")
	// ErrRetracted means that bytes being read or extended have left the log.
	ErrRetracted = errors.New("the WAL at this position was retracted")

	errClosed = errors.New("the log is closed")
)

// Log is an open log.
type Log struct {
	options Options
	fs      disk.FS
	layout  wal.Layout
	ring    *ring

	// Locks are taken in the order in which they stand here.

	// writeMu makes one writer: it is held to append, retract, fence or fork.
	writeMu sync.Mutex
	dirty   lsn    // the end of all that a write may have touched, even a failed one
	feed    *Feed  // changed under mu as well
	trust   *trust // likewise; nil unless early bytes may come to be acknowledged ahead
	// writerReader reads the log back for the writer.
	writerReader blockReader
	// shutdownTail is reused, so that a commit allocates nothing.
	shutdownTail [wal.ShutdownReach]byte

	// maintainMu is held to seal, prune or rearrange complete segments.
	maintainMu sync.Mutex
	pruned     lsn // no files are left below this; changed under mu as well
	// hasLeftovers is set while wal/ has files that a fork dropped.
	hasLeftovers bool

	// markMu is held to checksum new WAL and to write the mark.
	markMu      sync.Mutex
	markFile    disk.File
	stored      format.Mark
	checksummer checksummer

	// prepareMu is held to give a file the name of a future segment.
	prepareMu sync.Mutex

	// mu is never held across I/O.
	mu      sync.Mutex
	pos     positions
	history wal.History
	catalog format.Catalog
	// sums cover the unsealed WAL, and mu guards every use of them. To add at
	// their End takes markMu as well, to drop from their Start takes maintainMu,
	// and to replace them takes both. So either holder may work on its own end
	// of them while mu is free.
	sums      format.Sums
	prepared  lsn // every segment below this has its file
	writable  []*segment
	busyLanes [MaxFlushes]bool
	readers   map[*Reader]struct{}
	damage    map[string]string
	err       error

	wantMark, wantMaintenance chan struct{}
	failed                    chan struct{}
}

// State is one consistent view of a log. Positions are ends of ranges, on Timeline.
type State struct {
	Timeline uint32
	// NewestTimeline is the highest that any upstream has shown; older upstreams are deposed.
	NewestTimeline uint32
	Fenced         bool
	Standing       Standing
	// Rewinds counts the times that the log has ever gone back to an ancestor timeline.
	Rewinds uint32

	Oldest    pglogrepl.LSN // the first byte kept
	Sealed    pglogrepl.LSN // complete segments end here
	Mark      pglogrepl.LSN
	Confirmed pglogrepl.LSN
	Durable   pglogrepl.LSN
	Received  pglogrepl.LSN
	// Vouched is the end of all that may ever have been acknowledged.
	Vouched pglogrepl.LSN
	// Released is the end of the held tail that a handover let out, or zero.
	Released pglogrepl.LSN

	ConfirmedBytes, EarlyBytes, RetractedBytes, Retractions uint64
}

// State returns the log's positions and counters.
func (l *Log) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &l.pos
	return State{
		Timeline: l.history.Timeline, NewestTimeline: p.NewestTimeline, Fenced: p.Fenced(),
		Standing: p.Standing, Rewinds: p.rewinds,
		Oldest: p.oldest, Sealed: l.sums.Start, Mark: p.mark, Confirmed: p.confirmed, Durable: p.durable,
		Received: p.received, Vouched: p.vouched(), Released: p.released,
		ConfirmedBytes: p.confirmedBytes, EarlyBytes: p.earlyBytes,
		RetractedBytes: p.retractedBytes, Retractions: p.retractions,
	}
}

// Layout returns the identity and sizes of the cluster whose WAL this is.
func (l *Log) Layout() Layout { return l.layout }

// History returns the current timeline and its ancestors.
func (l *Log) History() History {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.history
}

// Window is the most early WAL that a log with a ring of some size takes beyond
// its confirmed position. Half the ring at most, so that early bytes leave room
// for what readers are waiting for.
func Window(memory int64) int64 { return min(32<<20, memory/2) }

func (l *Log) positions() (positions, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pos, l.err
}

func (l *Log) update(change func(*positions)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.pos)
}

// fail stops the log for good. After a failed flush the kernel may have dropped
// the dirty pages, so a second try could succeed with the bytes gone.
func (l *Log) fail(cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = fmt.Errorf("the log can no longer be trusted to be durable: %w", cause)
		close(l.failed)
	}
	return l.err
}

// failIfSync stops the log if err is a failed flush. Other errors may pass, so they are only returned.
func (l *Log) failIfSync(err error) error {
	if disk.IsFailedSync(err) {
		return l.fail(err)
	}
	return err
}

// Close flushes the log and its mark and closes its files. Run must have
// returned, and every Reader must be closed.
func (l *Log) Close() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	err := l.flushAndMark()
	l.mu.Lock()
	if l.err == nil {
		l.err = errClosed
	}
	l.mu.Unlock()
	l.closeFiles()
	return err
}

func (l *Log) closeFiles() {
	l.retireSegments(endOfLog)
	l.writerReader.close()
	l.checksummer.blocks.close()
	if l.markFile != nil {
		l.markFile.Close()
	}
	l.ring.close()
}

// signal wakes a loop of Run, and never waits.
func signal(want chan struct{}) {
	select {
	case want <- struct{}{}:
	default:
	}
}
