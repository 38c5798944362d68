// Package walgen writes WAL in PostgreSQL's format, with pages and segments of
// any size, for tests. It shares no code with the scanner that reads it.
package walgen

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sort"

	"github.com/walproxy/walproxy/internal/wal"
)

const (
	// HeaderSize is the size of a record's header, and so of the smallest record.
	HeaderSize = 24

	pageContinues = 0x1
	pageLong      = 0x2
)

// Dialect is what a version of PostgreSQL puts in its page headers.
type Dialect struct{ magic, always, overwrites uint16 }

// The dialects. Up to version 18, most pages have the flag by which 19 abandons a record.
var (
	Version18 = Dialect{magic: 0xD118, always: 0x4, overwrites: 0x8}
	Version19 = Dialect{magic: 0xD120, overwrites: 0x4}
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Kind is a record's resource manager and info byte.
type Kind struct{ manager, info byte }

// The kinds of record.
var (
	Data     = Kind{10, 0x00}
	Commit   = Kind{1, 0x00}
	Abort    = Kind{1, 0x20}
	Shutdown = Kind{0, 0x00}
	// Switch must have HeaderSize.
	Switch = Kind{0, 0x40}

	overwrite = Kind{0, 0xD0}
)

// Record is a whole record of a Stream.
type Record struct {
	Kind Kind
	Size int
	Fill byte
	// End includes alignment, and Next the filler after a switch.
	Start, End, Next wal.LSN
}

// Stream is the WAL of one life of a server, from a segment's start on.
type Stream struct {
	Layout   wal.Layout
	Dialect  Dialect
	Timeline uint32
	Start    wal.LSN
	Bytes    []byte
	Records  []Record

	scratch []byte
}

// New returns a Stream with no records yet.
func New(layout wal.Layout, timeline uint32, start wal.LSN) *Stream {
	return &Stream{Layout: layout, Dialect: Version18, Timeline: timeline, Start: layout.SegmentStart(start)}
}

// End is the position after the last byte.
func (s *Stream) End() wal.LSN { return s.Start + wal.LSN(len(s.Bytes)) }

// Range returns the Stream's own bytes between two positions.
func (s *Stream) Range(from, to wal.LSN) []byte { return s.Bytes[from-s.Start : to-s.Start] }

// Append adds a record of size bytes, header included, whose content follows from fill.
func (s *Stream) Append(kind Kind, size int, fill byte) Record {
	if s.roomOnPage() == 0 {
		s.beginPage(0, 0)
	}
	record := Record{Kind: kind, Size: size, Fill: fill, Start: s.End()}
	for rest := s.encode(record); len(rest) > 0; {
		if s.roomOnPage() == 0 {
			s.beginPage(pageContinues, len(rest))
		}
		n := min(len(rest), s.roomOnPage())
		s.Bytes = append(s.Bytes, rest[:n]...)
		rest = rest[n:]
	}
	s.padTo(8)
	record.End = s.End()
	if kind == Switch {
		s.padTo(int(s.Layout.SegmentSize))
	}
	record.Next = s.End()
	s.Records = append(s.Records, record)
	return record
}

func (s *Stream) roomOnPage() int { return -len(s.Bytes) & int(s.Layout.PageSize-1) }

func (s *Stream) padTo(unit int) { s.Bytes = append(s.Bytes, make([]byte, -len(s.Bytes)&(unit-1))...) }

func (s *Stream) encode(record Record) []byte {
	var prev wal.LSN
	if n := len(s.Records); n > 0 {
		prev = s.Records[n-1].Start
	}
	raw := le.AppendUint32(s.scratch[:0], uint32(record.Size))
	raw = le.AppendUint32(raw, uint32(record.Fill))
	raw = le.AppendUint64(raw, uint64(prev))
	raw = append(raw, record.Kind.info, record.Kind.manager, 0, 0, 0, 0, 0, 0)
	for i := HeaderSize; i < record.Size; i++ {
		raw = append(raw, record.Fill+byte(i))
	}
	le.PutUint32(raw[20:], crc32.Update(crc32.Checksum(raw[HeaderSize:], castagnoli), castagnoli, raw[:20]))
	s.scratch = raw
	return raw
}

func (s *Stream) beginPage(flags uint16, remaining int) {
	at := s.End()
	if s.Layout.Offset(at) == 0 {
		flags |= pageLong
	}
	p := le.AppendUint16(le.AppendUint16(s.Bytes, s.Dialect.magic), flags|s.Dialect.always)
	p = le.AppendUint64(le.AppendUint32(p, s.Timeline), uint64(at))
	p = le.AppendUint64(p, uint64(remaining))
	if flags&pageLong != 0 {
		p = le.AppendUint64(p, s.Layout.SystemID)
		p = le.AppendUint32(le.AppendUint32(p, uint32(s.Layout.SegmentSize)), uint32(s.Layout.PageSize))
	}
	s.Bytes = p
}

// Whole returns the records that end at or before a position.
func (s *Stream) Whole(upTo wal.LSN) []Record {
	return s.Records[:sort.Search(len(s.Records), func(i int) bool { return s.Records[i].End > upTo })]
}

// Last returns the last record that ends at or before a position, or an empty one at Start.
func (s *Stream) Last(upTo wal.LSN) Record {
	if whole := s.Whole(upTo); len(whole) > 0 {
		return whole[len(whole)-1]
	}
	return Record{Start: s.Start, End: s.Start, Next: s.Start}
}

// IsCut reports a position at which a server may flush or pause: the end of a record or a page.
func (s *Stream) IsCut(at wal.LSN) bool { return s.Layout.PageStart(at) == at || s.Last(at).End == at }

// NextCut is the first cut beyond a position, which must lie before End.
func (s *Stream) NextCut(after wal.LSN) wal.LSN {
	cut := s.Layout.PageStart(after) + wal.LSN(s.Layout.PageSize)
	if i := len(s.Whole(after)); i < len(s.Records) {
		cut = min(cut, s.Records[i].End)
	}
	return cut
}

func (s *Stream) copyTo(end wal.LSN) *Stream {
	next := New(s.Layout, s.Timeline, s.Start)
	next.Dialect = s.Dialect
	next.Bytes = slices.Clone(s.Range(s.Start, end))
	next.Records = slices.Clone(s.Whole(end))
	return next
}

// Crash returns the server's next life, when its WAL survived up to a cut. It
// abandons a record cut short, and leaves old bytes in unwritten filler.
func (s *Stream) Crash(cut wal.LSN) *Stream {
	last := s.Last(cut)
	next := s.copyTo(max(cut, last.Next))
	if cut > last.Next {
		next.beginPage(s.Dialect.overwrites, 0)
		next.Append(overwrite, HeaderSize+18, 0)
	}
	next.Litter(cut, last.Next)
	return next
}

// Litter puts bytes that are not WAL between two positions, as a recycled file has in its filler.
func (s *Stream) Litter(from, to wal.LSN) {
	for at := from; at < to; at++ {
		s.Bytes[at-s.Start] = 0xEE
	}
}

// Promote returns the WAL of a standby that starts a timeline at some record's Next.
func (s *Stream) Promote(timeline uint32, at wal.LSN) *Stream {
	next := s.copyTo(at)
	next.Timeline = timeline
	return next
}

// Matches reports whether p is the Stream's content at a position, filler aside.
func (s *Stream) Matches(p []byte, at wal.LSN) bool {
	end := at + wal.LSN(len(p))
	if at < s.Start || end > s.End() {
		return false
	}
	if bytes.Equal(p, s.Range(at, end)) {
		return true
	}
	from := at
	for _, record := range s.Whole(end) {
		if record.Next > max(record.End, from) {
			if record.End > from && !bytes.Equal(p[from-at:record.End-at], s.Range(from, record.End)) {
				return false
			}
			from = min(record.Next, end)
		}
	}
	return bytes.Equal(p[from-at:], s.Range(from, end))
}
