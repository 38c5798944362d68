package buffer

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/jackc/pglogrepl"
)

// StepKind says what a Reader's stream should carry next.
type StepKind int

// The kinds of Step. Only a Reader with a window gets the last three.
const (
	Wait      StepKind = iota // nothing, until the log changes
	Confirmed                 // the bytes From..To
	Ended                     // no more: the timeline has a successor
	Early                     // the held bytes From..To
	Confirm                   // that early bytes are confirmed up to To
	Retract                   // that early bytes are void from To on
)

// Step is one piece of a stream. Limit is the highest position that the client may learn.
type Step struct {
	Kind            StepKind
	From, To, Limit pglogrepl.LSN
}

// ReaderOptions say where a Reader starts and what it may see.
type ReaderOptions struct {
	// Timeline is the current one or an ancestor.
	Timeline uint32
	Start    pglogrepl.LSN
	// Window is how far beyond the confirmed position it gets early bytes. Zero for a stock client.
	Window int64
	// ReportsAhead is for a client that may acknowledge early bytes. A report could
	// cross a retraction of them, so the Reader fails with ErrVoid instead of giving one.
	ReportsAhead bool
	// Who is charged with the reads in Options.IO.
	Who Who
}

// Reader follows the log for one stream. Next, Read, Lend and Close are for one goroutine.
type Reader struct {
	// fileMu is held to use blocks, whose file closeRemovedFiles may close.
	fileMu sync.Mutex
	blocks blockReader

	timeline uint32
	start    lsn
	window   lsn
	// rewinds is the log's count when the Reader began. After another, its timeline's number may mean other WAL.
	rewinds uint32

	// Guarded by Log.mu. told is the end of what was handed out as confirmed, and next of all.
	told, next   lsn
	seesReleased bool
	// needed is the start of the last step, which may still be being read.
	needed lsn
	// cut is the lowest position from which bytes left the log since the last step.
	cut atomic.Uint64

	reportsAhead bool
	void         atomic.Bool
}

// ErrVoid ends a Reader with ReportsAhead. It is an ErrRetracted.
var ErrVoid = fmt.Errorf("early WAL that the client may have acknowledged has left the log: %w", ErrRetracted)

const notCut = ^uint64(0)

// NewReader starts a Reader. It may be ahead of the log, and then waits for it.
func (l *Log) NewReader(options ReaderOptions) *Reader {
	r := &Reader{
		blocks:   blockReader{log: l, who: options.Who},
		timeline: options.Timeline,
		window:   lsn(options.Window),
		start:    options.Start,
		told:     options.Start,
		next:     options.Start,
		needed:   options.Start,

		reportsAhead: options.ReportsAhead,
	}
	r.cut.Store(notCut)
	l.mu.Lock()
	defer l.mu.Unlock()
	r.rewinds = l.pos.rewinds
	l.readers[r] = struct{}{}
	return r
}

// Close lets go of the Reader's file and of the WAL that it needs.
func (r *Reader) Close() {
	l := r.blocks.log
	r.fileMu.Lock()
	defer r.fileMu.Unlock()
	r.blocks.close()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.readers, r)
}

// Needed returns the oldest position still kept that a Reader has yet to read.
func (l *Log) Needed() pglogrepl.LSN {
	l.mu.Lock()
	defer l.mu.Unlock()
	needed := l.pos.confirmed
	for r := range l.readers {
		if r.needed >= l.pos.oldest {
			needed = min(needed, r.needed)
		}
	}
	return needed
}

// closeRemovedFiles closes the files of Readers that retention has overtaken. A stalled
// client would keep a pruned segment's disk space. One that is reading is left for the next call.
func (l *Log) closeRemovedFiles() {
	var overtaken []*Reader
	l.mu.Lock()
	for r := range l.readers {
		if r.needed < l.pos.oldest {
			overtaken = append(overtaken, r)
		}
	}
	l.mu.Unlock()
	for _, r := range overtaken {
		if r.fileMu.TryLock() {
			r.blocks.close()
			r.fileMu.Unlock()
		}
	}
}

// cutReaders needs mu, and comes before the bytes change.
func (l *Log) cutReaders(at lsn) {
	for r := range l.readers {
		r.cut.Store(min(r.cut.Load(), uint64(at)))
		if r.reportsAhead && max(at, r.told) < r.next {
			r.void.Store(true)
		}
	}
}

// IsVoid reports that nothing that the client has said of its position may count any more.
// Asked after Feed.Reportable, it also shows that both were of the same bytes.
func (r *Reader) IsVoid() bool { return r.void.Load() }

// AllowReleased says whether this Reader gets the tail that a handover released, as if it were confirmed.
func (r *Reader) AllowReleased(allow bool) {
	l := r.blocks.log
	l.mu.Lock()
	defer l.mu.Unlock()
	r.seesReleased = allow
}

// Bytes returns how much the Reader got from memory and from files.
func (r *Reader) Bytes() (memory, file uint64) {
	return r.blocks.memoryBytes.Load(), r.blocks.fileBytes.Load()
}

// Next returns the next step and counts it as sent. Its bytes end at or before
// a multiple of size, a power of two no smaller than a page, so they stop only
// where a standby can bear a pause: at a page's end, or where the upstream did.
// It fails with ErrRetracted if the log lost bytes that it gave as confirmed.
func (r *Reader) Next(size int) (Step, error) {
	l := r.blocks.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.rewinds != l.pos.rewinds {
		return Step{}, ErrRewound
	}
	if r.IsVoid() {
		return Step{}, ErrVoid
	}
	limit, ended := r.limit()
	step := Step{From: r.next, To: r.next, Limit: limit}
	stop := r.next - r.next%lsn(size) + lsn(size)
	r.needed = r.next
	cut := lsn(r.cut.Swap(notCut))

	// The client has start..told as confirmed and told..next as early, and may have
	// up to limit as confirmed. What it has is put right before it gets more. For a
	// stock client told and next are equal, so the cases about early bytes never arise.
	hasEarly := r.told < r.next
	switch {
	case r.told <= cut && cut < r.next:
		// Only early bytes have left the log, and those can be taken back.
		r.next = cut
		step.Kind, step.To = Retract, cut
	case cut < r.told && r.told > r.start && (!ended || cut < limit):
		// Bytes that it has as confirmed have left the log. That does no harm if it has
		// had none yet, or if they lie beyond its timeline's end, of which it will hear.
		return Step{}, ErrRetracted
	case hasEarly && r.next < limit && r.next != l.layout.PageStart(r.next):
		// Early bytes may stop anywhere, as after a retraction. The next proxy's
		// standbys would pause where they are confirmed, so finish the page first.
		r.next = min(limit, l.layout.PageStart(r.next)+lsn(l.layout.PageSize))
		step.Kind, step.To = Early, r.next
	case hasEarly && r.told < limit:
		// Early bytes have been confirmed since, and need not be sent again.
		r.told = min(limit, r.next)
		step.Kind, step.To = Confirm, r.told
	case r.next < limit:
		r.next = min(limit, stop)
		r.told = r.next
		step.Kind, step.To = Confirmed, r.next
	case ended:
		step.Kind = Ended
	case r.window > 0 && r.told == limit && r.timeline == l.history.Timeline:
		// It has all that is confirmed, so it may have the held tail, within its window.
		if to := min(l.pos.received, stop, l.layout.PageStart(r.told+r.window)); to > r.next {
			r.next = to
			step.Kind, step.To = Early, to
		}
	}
	return step, nil
}

// limit returns how far the Reader may go in confirmed WAL, and whether its
// timeline ends there. It needs Log.mu.
func (r *Reader) limit() (limit lsn, ended bool) {
	l := r.blocks.log
	// A new log begins at a segment's start, which may come before its timeline
	// does. So an ancestor's end may be yet to be confirmed.
	if end, isAncestor := l.history.Shared(r.timeline); isAncestor && end <= l.pos.confirmed {
		return end, true
	}
	if r.seesReleased && r.timeline == l.history.Timeline {
		return max(l.pos.confirmed, l.pos.released), false
	}
	return l.pos.confirmed, false
}

// Read fills p with bytes of the last step. After ErrRetracted, the step counts
// as sent only up to at, and Next says how the stream goes on.
func (r *Reader) Read(p []byte, at pglogrepl.LSN) error {
	l := r.blocks.log
	r.fileMu.Lock()
	defer r.fileMu.Unlock()
	if !r.InMemory(at) && at < l.State().Oldest {
		r.blocks.close() // the caller may open a file of the archive instead
		return ErrRemoved
	}
	fileBytes := r.blocks.fileBytes.Load()
	err := r.blocks.read(p, at)
	if err != nil && r.cut.Load() != notCut { // a fork may have just replaced the file
		err = r.blocks.read(p, at)
	}
	switch {
	case r.cut.Load() < uint64(at)+uint64(len(p)):
		l.mu.Lock()
		defer l.mu.Unlock()
		r.told = min(r.told, at)
		r.next = min(r.next, at)
		return ErrRetracted
	case (err != nil || r.blocks.fileBytes.Load() > fileBytes) && at < l.State().Oldest:
		// Its file may have been recycled meanwhile, and a block that had no sum yet would not show it.
		return ErrRemoved
	}
	return l.noteDamage(err)
}

// InMemory reports whether the ring holds a position just now.
func (r *Reader) InMemory(at pglogrepl.LSN) bool {
	return r.blocks.log.ring.view(at, 0, func([]byte, *chunk, int64) {})
}

// Lend offers up to size bytes of the last step to send, as a range of a file
// descriptor for sendfile. send must not block, and returns how many it took;
// the kernel may keep referring to them, and they will never change. Lend
// reports false if the bytes must be copied with Read instead.
func (r *Reader) Lend(at pglogrepl.LSN, size int, send func(fd int, offset int64, size int) int) bool {
	l := r.blocks.log
	if l.ring.fd < 0 || at+lsn(size) > l.State().Confirmed {
		return false
	}
	r.fileMu.Lock()
	defer r.fileMu.Unlock()
	lent := false
	l.ring.view(at, size, func(p []byte, c *chunk, offset int64) {
		lent = r.cut.Load() == notCut
		if lent {
			c.lent.Store(true)
			r.blocks.countMemory(send(l.ring.fd, offset, len(p)))
		}
	})
	return lent
}
