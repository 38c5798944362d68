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

// follower finds the whole, valid records that the primary has written beyond
// what was sent. Any failure to read or parse only means "not yet".
type follower struct {
	files  *segments
	window wal.LSN
	emit   func(at wal.LSN, data []byte) error

	// confirmed is the proxy's position as last heard, and sent the end of what was emitted or skipped.
	confirmed, sent wal.LSN
	// scanner is nil while the follower has lost its place.
	scanner *wal.Scanner
	buffer  []byte

	// Where the last valid record ended, before any filler.
	recordEnd wal.LSN
	visit     func(*wal.Record) bool
}

func newFollower(files *segments, window int64, emit func(wal.LSN, []byte) error) *follower {
	f := &follower{files: files, window: wal.LSN(window), emit: emit}
	f.visit = func(record *wal.Record) bool {
		f.recordEnd = record.End
		return !record.IsSwitch()
	}
	return f
}

// confirm takes the proxy's position, and skips there if that is ahead.
func (f *follower) confirm(at wal.LSN) {
	if at <= f.confirmed {
		return
	}
	f.confirmed, f.sent = at, max(f.sent, at)
	if f.scanner != nil && f.scanner.End() >= at {
		return
	}
	f.files.close() // the name may stand for another file by now
	// The byte before is surely written; the page at a boundary may not be.
	f.anchor(at-1, lookBack)
}

// anchor finds the follower's place at the start of the record that holds a position, or loses it.
func (f *follower) anchor(at wal.LSN, reach int64) {
	f.scanner = nil
	if anchor, err := f.files.layout.FindAnchor(at, reach, f.files.read); err == nil {
		f.scanner = wal.NewScanner(f.files.layout, f.files.timeline, anchor)
	}
}

// advance emits all that has become valid. Its only errors are emit's.
func (f *follower) advance() error {
	if f.scanner == nil { // after a large record or a switch, a new record begins on this page
		if f.anchor(f.confirmed, f.files.layout.PageSize-1); f.scanner == nil {
			return nil
		}
	}
	layout := f.files.layout
	limit := layout.PageStart(f.confirmed + f.window)
	defer f.scanner.Rewind()
	// A commit usually ends on the page where the last one did, so start small.
	for size, base := wal.LSN(layout.PageSize), f.scanner.Pos(); ; size = min(4*size, maxRead) {
		if err := f.emitFiller(limit); err != nil {
			return err
		}
		at := f.scanner.Pos()
		end := min(layout.PageStart(at+size), layout.NextSegment(at), limit)
		if end <= at || f.scanner.Pending() > maxRecord {
			return nil
		}
		held := int(at - base)
		f.buffer = slices.Grow(f.buffer[:held], int(end-at))[:held+int(end-at)]
		if f.files.read(f.buffer[held:], at) != nil {
			return nil
		}
		invalid := f.scanner.Feed(f.buffer[held:], f.visit)
		if f.recordEnd > f.sent {
			if err := f.emitUpTo(f.recordEnd, f.buffer[f.sent-base:]); err != nil {
				return err
			}
		}
		switch valid := f.scanner.End(); {
		case invalid != nil:
			return nil
		case valid >= f.scanner.Pos(): // between records, or at a switch
			f.scanner.Rewind()
			base = valid
		case valid > base:
			copy(f.buffer, f.buffer[valid-base:])
			base = valid
		}
	}
}

// emitFiller makes up the zeros after a segment switch, which the primary may still be writing.
func (f *follower) emitFiller(limit wal.LSN) error {
	for end := min(f.scanner.End(), limit); f.sent < end; {
		if err := f.emitUpTo(min(end, f.sent-f.sent%maxRead+maxRead), zeros[:]); err != nil {
			return err
		}
	}
	return nil
}

// emitUpTo sends data, which begins at sent, up to a position.
func (f *follower) emitUpTo(end wal.LSN, data []byte) error {
	for f.sent < end {
		size := min(end-f.sent, maxRead-f.sent%maxRead)
		if err := f.emit(f.sent, data[:size]); err != nil {
			return err
		}
		data, f.sent = data[size:], f.sent+size
	}
	return nil
}
