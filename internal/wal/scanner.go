package wal

import "hash/crc32"

const (
	recordHeaderSize = 24
	maxRecordSize    = 1 << 30

	// headSize holds the record header and the longest list of block references.
	headSize = 1024
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Record is a record that has passed every check. It is valid until the
// scanner that produced it moves on.
type Record struct {
	Start LSN
	End   LSN    // includes alignment padding
	Head  []byte // the record's first bytes, free of page headers
}

func (r *Record) is(manager, mask, kind byte) bool {
	return r.Head[17] == manager && r.Head[16]&mask == kind
}

// IsSwitch reports an XLOG_SWITCH, after which the segment holds only filler.
func (r *Record) IsSwitch() bool { return r.is(0, 0xF0, 0x40) }

// IsShutdown reports the checkpoint with which a server stops, or ends its recovery from a crash.
func (r *Record) IsShutdown() bool { return r.is(0, 0xF0, 0x00) }

// IsAwaited reports a record for which a backend waits on its synchronous
// standbys: COMMIT, PREPARE TRANSACTION, COMMIT PREPARED and ROLLBACK PREPARED.
func (r *Record) IsAwaited() bool {
	const transaction, mask = 1, 0x70
	const commit, prepare, commitPrepared, abortPrepared = 0x00, 0x10, 0x30, 0x40
	return r.is(transaction, mask, commit) || r.is(transaction, mask, prepare) ||
		r.is(transaction, mask, commitPrepared) || r.is(transaction, mask, abortPrepared)
}

// Scanner checks WAL as it is fed, in pieces of any size and in constant
// memory. It checks page headers, prev-links, checksums and padding; what the
// records mean is the caller's business.
type Scanner struct {
	layout   Layout
	timeline uint32
	origin   LSN
	pos      LSN
	magic    uint16

	// The last valid record, which Rewind returns to.
	last, end   LSN
	endTimeline uint32

	page         [LongHeaderSize]byte
	pageTimeline uint32

	// The record under way. An orphan began before origin and cannot be checked.
	inRecord, orphan bool
	size, got        uint32
	crc              uint32
	head             [headSize]byte
	record           Record
}

// NewScanner starts at a record's start or at any page boundary, where it
// passes over the rest of a record begun earlier. It refuses pages of a
// timeline above the given one.
func NewScanner(layout Layout, timeline uint32, from LSN) *Scanner {
	return &Scanner{layout: layout, timeline: timeline, origin: from, pos: from, end: from}
}

// Pos is the position of the next byte to feed.
func (s *Scanner) Pos() LSN { return s.pos }

// End is where the log goes on after the last valid record: past the filler if
// that was a switch, and the origin if there was none.
func (s *Scanner) End() LSN { return s.end }

// Anchor is a position from which a new Scanner reaches the state of this one.
func (s *Scanner) Anchor() LSN { return max(s.last, s.origin) }

// Rewind forgets all that was fed beyond End. It is the way on after an error.
func (s *Scanner) Rewind() {
	s.pos = s.end
	s.pageTimeline = s.endTimeline
	s.inRecord = false
}

// Feed consumes the bytes at Pos and calls visit, if not nil, for each record
// that they complete. When visit returns false, Feed stops after that record.
func (s *Scanner) Feed(p []byte, visit func(*Record) bool) error {
	for len(p) > 0 {
		page := s.layout.PageStart(s.pos)
		offset := int(s.pos - page)
		piece := p[:min(len(p), int(s.layout.PageSize)-offset)]
		var n int
		var complete bool
		var err error
		switch headerSize := s.layout.headerSize(page); {
		case s.pos < s.end: // filler after a switch, which may hold anything
			n = len(piece)
		case offset < headerSize:
			n = copy(s.page[offset:headerSize], piece)
			if offset+n == headerSize {
				err = s.enterPage(page, s.page[:headerSize])
			}
		default:
			n, complete, err = s.feedRecord(piece)
		}
		if err != nil {
			return err
		}
		s.pos += LSN(n)
		p = p[n:]
		if !complete {
			continue
		}
		checked := s.finishRecord()
		if checked && visit != nil && !visit(&s.record) {
			return nil
		}
	}
	return nil
}

// enterPage checks a page's header, and that it agrees with the record under way.
func (s *Scanner) enterPage(page LSN, raw []byte) error {
	h, err := s.layout.decodePage(page, raw)
	if err != nil {
		return err
	}
	if (s.magic != 0 && h.magic != s.magic) || h.timeline > s.timeline || h.timeline < s.pageTimeline {
		return ErrPageHeader
	}
	switch {
	case h.overwrites(): // the server crashed before it finished the record
		s.inRecord = false
	case s.inRecord:
		if h.remaining != s.size-s.got {
			return ErrPageHeader
		}
	case h.remaining != 0:
		if page != s.origin || h.remaining > maxRecordSize {
			return ErrPageHeader
		}
		// An orphan is taken for a record whose header has been seen.
		s.inRecord = true
		s.orphan = true
		s.got = recordHeaderSize
		s.size = recordHeaderSize + h.remaining
	}
	s.magic = h.magic
	s.pageTimeline = h.timeline
	return nil
}

// feedRecord takes bytes of one record from within one page: of its header, of
// its body or of its padding, whichever is due. The record is complete once the
// padding is, and only then is its checksum judged.
func (s *Scanner) feedRecord(p []byte) (n int, complete bool, err error) {
	if !s.inRecord {
		s.inRecord = true
		s.orphan = false
		s.got = 0
		s.crc = 0
		s.record.Start = s.pos
	}
	switch {
	case s.got < recordHeaderSize:
		n = copy(s.head[s.got:recordHeaderSize], p)
		s.got += uint32(n)
		err = s.checkHeader()
	case s.got < s.size:
		n = min(len(p), int(s.size-s.got))
		if s.got < headSize {
			copy(s.head[s.got:], p[:n])
		}
		s.crc = crc32.Update(s.crc, castagnoli, p[:n])
		s.got += uint32(n)
	default:
		n = min(len(p), int(align(s.pos)-s.pos))
		for _, b := range p[:n] {
			if b != 0 {
				return 0, false, ErrPadding
			}
		}
	}
	if err != nil || s.got < recordHeaderSize || s.got < s.size || (s.pos+LSN(n))%8 != 0 {
		return n, false, err
	}
	if !s.orphan && !passesChecksum(s.crc, s.head[:]) {
		return 0, false, ErrChecksum
	}
	return n, true, nil
}

// passesChecksum takes the sum of a record's body. The record's own goes on from that over its header.
func passesChecksum(bodySum uint32, header []byte) bool {
	return crc32.Update(bodySum, castagnoli, header[:20]) == le.Uint32(header[20:])
}

// checkHeader judges as much of a record header as has arrived.
func (s *Scanner) checkHeader() error {
	if s.got < 4 {
		return nil
	}
	s.size = le.Uint32(s.head[:])
	if s.size == 0 {
		return ErrEnd
	}
	if s.size < recordHeaderSize || s.size > maxRecordSize {
		return ErrRecordHeader
	}
	if s.got < recordHeaderSize {
		return nil
	}
	if prev := LSN(le.Uint64(s.head[8:])); prev >= s.record.Start || (s.last != 0 && prev != s.last) {
		return ErrRecordHeader
	}
	return nil
}

// finishRecord reports whether the record just completed is one to visit.
func (s *Scanner) finishRecord() bool {
	s.inRecord = false
	if s.orphan {
		return false
	}
	s.record.End = s.pos
	s.record.Head = s.head[:min(s.size, headSize)]
	s.last = s.record.Start
	s.end = s.pos
	s.endTimeline = s.pageTimeline
	if s.record.IsSwitch() {
		s.end = s.layout.NextSegment(s.pos - 1)
	}
	return true
}

// Pending is the stated size of the record under way, or zero between records.
func (s *Scanner) Pending() int64 {
	if !s.inRecord || s.got < recordHeaderSize {
		return 0
	}
	return int64(s.size)
}
