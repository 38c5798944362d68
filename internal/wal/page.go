package wal

import (
	"encoding/binary"
	"errors"

	"github.com/walproxy/walproxy/internal/pgversion"
)

const (
	shortHeaderSize = 24
	// LongHeaderSize is the size of the header on a segment's first page.
	LongHeaderSize = 40

	// The other flags depend on the version.
	pageContinues = 0x1
	pageLong      = 0x2

	// Every release's page magic has this high byte.
	magicFamily = 0xD1
)

var le = binary.LittleEndian

// Ways in which bytes fail to be WAL. ErrEnd is the ordinary one: nothing has
// been written there yet. They are plain values because the tap meets one on
// every commit.
var (
	ErrEnd          = errors.New("end of WAL")
	ErrPageHeader   = errors.New("invalid WAL page header")
	ErrOtherCluster = errors.New("WAL segment belongs to another cluster")
	ErrRecordHeader = errors.New("invalid WAL record header")
	ErrChecksum     = errors.New("WAL record fails its checksum")
	ErrPadding      = errors.New("WAL alignment padding is not zero")
)

type pageHeader struct {
	magic, flags uint16
	timeline     uint32
	remaining    uint32 // bytes still to come of a record begun on an earlier page
}

// overwrites reports a page that abandons the record before it.
func (h pageHeader) overwrites() bool { return h.flags&pgversion.OfMagic(h.magic).PageOverwrites != 0 }

// ReadLayout decodes the first LongHeaderSize bytes of a segment file.
func ReadLayout(header []byte) (Layout, error) {
	if len(header) < LongHeaderSize || header[1] != magicFamily || le.Uint16(header[2:])&pageLong == 0 {
		return Layout{}, ErrPageHeader
	}
	layout := statedLayout(header)
	return layout, layout.Validate()
}

// MajorVersion returns the version of PostgreSQL that wrote a page, or zero if it is unknown.
func MajorVersion(header []byte) int {
	if len(header) < 2 {
		return 0
	}
	magic := le.Uint16(header)
	if version := pgversion.OfMagic(magic); version.PageMagic == magic {
		return version.Major
	}
	return 0
}

func statedLayout(header []byte) Layout {
	return Layout{le.Uint64(header[24:]), int64(le.Uint32(header[32:])), int64(le.Uint32(header[36:]))}
}

func (l Layout) headerSize(page LSN) int {
	if l.Offset(page) == 0 {
		return LongHeaderSize
	}
	return shortHeaderSize
}

// decodePage checks every field that can be judged from one header, since no
// checksum covers it.
func (l Layout) decodePage(page LSN, raw []byte) (pageHeader, error) {
	h := pageHeader{le.Uint16(raw), le.Uint16(raw[2:]), le.Uint32(raw[4:]), le.Uint32(raw[16:])}
	if LSN(le.Uint64(raw[8:])) != page { // zeros, or a recycled segment's old page
		return h, ErrEnd
	}
	long := h.flags&pageLong != 0
	continues := h.flags&pageContinues != 0
	unknownFlags := h.flags &^ pgversion.OfMagic(h.magic).PageFlags
	padding := le.Uint32(raw[20:])
	switch {
	case h.magic>>8 != magicFamily, unknownFlags != 0, h.timeline == 0, padding != 0:
		return h, ErrPageHeader
	case long != (l.Offset(page) == 0), continues != (h.remaining != 0), continues && h.overwrites():
		return h, ErrPageHeader
	case long && statedLayout(raw) != l:
		return h, ErrOtherCluster
	}
	return h, nil
}

// FindAnchor returns a position from which a Scanner checks the whole record
// that holds at. It looks back at most reach bytes. read fills its buffer from
// the log and never crosses a page.
func (l Layout) FindAnchor(at LSN, reach int64, read func([]byte, LSN) error) (LSN, error) {
	var raw [LongHeaderSize]byte
	for page := l.PageStart(at); page > 0 && int64(at-page) <= reach; page -= LSN(l.PageSize) {
		size := l.headerSize(page)
		if err := read(raw[:size], page); err != nil {
			return 0, err
		}
		h, err := l.decodePage(page, raw[:size])
		if err != nil {
			return 0, err
		}
		firstRecord := page + LSN(size) + align(LSN(h.remaining))
		if h.remaining == 0 || (firstRecord <= at && firstRecord < page+LSN(l.PageSize)) {
			return page, nil
		}
	}
	return 0, errors.New("the record begins too far back")
}

// FindOverwrite returns the index in p, the WAL at a position, of the first
// byte by which a page abandons the record before it, or len(p). If p lacks the
// page's magic, it takes any flag for that which one version or another might mean so.
func (l Layout) FindOverwrite(p []byte, at LSN) int {
	const flagsOffset = 2
	for i := int((flagsOffset - at) & LSN(l.PageSize-1)); i < len(p); i += int(l.PageSize) {
		overwrites := ^uint16(pageContinues | pageLong)
		if i >= flagsOffset {
			overwrites = pgversion.OfMagic(le.Uint16(p[i-flagsOffset:])).PageOverwrites
		}
		if uint16(p[i])&overwrites != 0 {
			return i
		}
	}
	return len(p)
}

// StatesPosition reports whether a page's header names the place where it lies.
// Zeros and the old pages of a recycled segment do not.
func StatesPosition(header []byte, page LSN) bool {
	return len(header) >= shortHeaderSize && LSN(le.Uint64(header[8:])) == page
}

func align(n LSN) LSN { return (n + 7) &^ 7 }
