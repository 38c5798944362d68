package tap

import (
	"slices"

	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// maxRecord is the largest record that the tap buffers. It leaves a larger one to the walsender.
	maxRecord = 4 << 20
	// lookBack is how far it searches for the start of the record at a confirmed position.
	lookBack = 1 << 20
	// maxRead bounds one read and one message.
	maxRead = 256 << 10
)

// zeros is only ever read, so it takes no memory.
var zeros [maxRead]byte

// audience is whom a tailer reads for.
type audience interface {
	// limit is where reading must stop for now: zero while nothing more can be taken.
	limit() wal.LSN
	// emit must not keep data.
	emit(at wal.LSN, data []byte)
}

// tailer finds the whole, valid records that the primary has written beyond
// what was sent. Any failure to read or parse only means "not yet".
type tailer struct {
	files *segments

	// confirmed is the proxy's position as last heard, and sent the end of what was emitted or skipped.
	confirmed, sent wal.LSN
	// scanner is nil while the tailer has lost its place.
	scanner *wal.Scanner
	buffer  []byte

	// Where the last valid record ended, before any filler.
	recordEnd wal.LSN
	visit     func(*wal.Record) bool
}

func newTailer(files *segments) *tailer {
	t := &tailer{files: files}
	t.visit = func(record *wal.Record) bool {
		t.recordEnd = record.End
		return !record.IsSwitch()
	}
	return t
}

// confirm takes the proxy's position, and skips there if that is ahead.
func (t *tailer) confirm(at wal.LSN) {
	if at <= t.confirmed {
		return
	}
	t.confirmed = at
	t.sent = max(t.sent, at)
	if t.scanner != nil && t.scanner.End() >= at {
		return
	}
	t.files.close() // the name may stand for another file by now
	// The byte before is surely written; the page at a boundary may not be.
	t.anchor(at-1, lookBack)
}

// anchor finds the tailer's place at the start of the record that holds a position, or loses it.
func (t *tailer) anchor(at wal.LSN, reach int64) {
	t.scanner = nil
	if anchor, err := t.files.layout.FindAnchor(at, reach, t.files.read); err == nil {
		t.scanner = wal.NewScanner(t.files.layout, t.files.timeline, anchor)
	}
}

// isBeside reports whether two tailers would make the same of the same bytes.
func (t *tailer) isBeside(other *tailer) bool {
	return t.scanner != nil && other.scanner != nil &&
		t.files.layout == other.files.layout && t.files.timeline == other.files.timeline &&
		t.sent == other.sent && t.scanner.End() == other.scanner.End() && t.scanner.Anchor() == other.scanner.Anchor()
}

// moveTo keeps up with a tailer that was beside this one, and has read for both.
func (t *tailer) moveTo(other *tailer) {
	*t.scanner = *other.scanner
	t.sent = other.sent
}

// advance emits all that has become valid, and reports whether the audience's limit cut that short.
//
// It reads on from the end of the last valid record, and the scanner checks
// what it reads. Only whole records are emitted, so the buffer keeps the bytes
// from base, where the record in progress starts, across reads. It stops at the
// limit, or at the first bytes that are not valid yet. An
// unfinished record is then read again next time: the primary may have been writing it.
func (t *tailer) advance(to audience) (cutShort bool) {
	layout := t.files.layout
	if t.scanner == nil { // after a large record or a switch, a new record begins on this page
		t.anchor(t.confirmed, layout.PageSize-1)
	}
	if t.scanner == nil {
		return false
	}
	defer t.scanner.Rewind()
	base := t.scanner.Pos()
	// A commit usually ends on the page where the last one did, so start small.
	for size := wal.LSN(layout.PageSize); ; size = min(4*size, maxRead) {
		t.emitFiller(to)
		at := t.scanner.Pos()
		end := min(layout.PageStart(at+size), layout.NextSegment(at), to.limit())
		if end <= at {
			return true
		}
		if t.scanner.Pending() > maxRecord {
			return false
		}
		kept := int(at - base)
		t.buffer = slices.Grow(t.buffer[:kept], int(end-at))[:kept+int(end-at)]
		if err := t.files.read(t.buffer[kept:], at); err != nil {
			return false
		}
		invalid := t.scanner.Feed(t.buffer[kept:], t.visit)
		if t.recordEnd > t.sent {
			t.emitUpTo(to, t.recordEnd, t.buffer[t.sent-base:])
		}
		switch valid := t.scanner.End(); {
		case invalid != nil:
			return false
		case valid >= t.scanner.Pos(): // between records, or at a switch: nothing is worth keeping
			t.scanner.Rewind()
			base = valid
		case valid > base: // inside a later record: keep only that one's bytes
			copy(t.buffer, t.buffer[valid-base:])
			base = valid
		}
	}
}

// emitFiller makes up the zeros after a segment switch, which the primary may still be writing.
func (t *tailer) emitFiller(to audience) {
	for t.sent < t.scanner.End() {
		end := min(t.scanner.End(), to.limit(), t.sent-t.sent%maxRead+maxRead)
		if end <= t.sent {
			return
		}
		t.emitUpTo(to, end, zeros[:])
	}
}

// emitUpTo sends data, which begins at sent, up to a position.
func (t *tailer) emitUpTo(to audience, end wal.LSN, data []byte) {
	for t.sent < end {
		size := min(end-t.sent, maxRead-t.sent%maxRead)
		to.emit(t.sent, data[:size])
		data = data[size:]
		t.sent += size
	}
}
