package wal

import (
	"errors"

	"github.com/walproxy/walproxy/internal/pgversion"
)

// The ids of a record's sub-headers, and the flags in a block's.
const (
	maxBlockID      = 32
	idTopXid        = 252
	idOrigin        = 253
	idLongMainData  = 254
	idShortMainData = 255

	blockForkMask     = 0x0F
	blockHasImage     = 0x10
	blockWillInit     = 0x40
	blockSameRelation = 0x80

	imageHasHole = 0x01
)

// ErrBlockHeader means that a record passed its checksum and still cannot be decoded.
var ErrBlockHeader = errors.New("invalid block reference in a WAL record")

// Relation names a table's or an index's files.
type Relation struct{ Tablespace, Database, Node uint32 }

// BlockRef is a data page that a record changes.
type BlockRef struct {
	Relation
	Fork  uint8 // main, free space map, visibility map, init
	Block uint32
	// Replay reads the page unless it restores an image of it or initialises it.
	Restored, Initialised bool
}

// AppendBlocks adds the pages that the record refers to. The flags of an image
// depend on the major version of PostgreSQL.
func (r *Record) AppendBlocks(dst []BlockRef, version int) ([]BlockRef, error) {
	h := subHeaders{rest: r.Head[recordHeaderSize:], unclaimed: int64(le.Uint32(r.Head)) - recordHeaderSize}
	first := len(dst)
	lastID := -1
	for h.unclaimed > 0 && !h.short {
		switch id := int(h.take(1)[0]); {
		case id == idShortMainData:
			h.claim(uint32(h.take(1)[0]))
		case id == idLongMainData:
			h.claim(le.Uint32(h.take(4)))
		case id == idOrigin:
			h.take(2)
		case id == idTopXid:
			h.take(4)
		case id > maxBlockID || id <= lastID:
			return dst[:first], ErrBlockHeader
		default:
			flags := h.take(1)[0]
			ref := BlockRef{Fork: flags & blockForkMask, Initialised: flags&blockWillInit != 0}
			h.claim(uint32(le.Uint16(h.take(2))))
			if flags&blockHasImage != 0 {
				ref.Restored = h.takeImage(pgversion.Of(version))
			}
			if flags&blockSameRelation == 0 {
				p := h.take(12)
				ref.Relation = Relation{le.Uint32(p), le.Uint32(p[4:]), le.Uint32(p[8:])}
			} else if lastID >= 0 {
				ref.Relation = dst[len(dst)-1].Relation
			} else {
				return dst[:first], ErrBlockHeader
			}
			ref.Block = le.Uint32(h.take(4))
			dst = append(dst, ref)
			lastID = id
		}
	}
	if h.unclaimed != 0 || h.short {
		return dst[:first], ErrBlockHeader
	}
	return dst, nil
}

// subHeaders go on until they and the payloads that they declare fill the record.
type subHeaders struct {
	rest      []byte
	unclaimed int64
	short     bool
}

var noHeader [12]byte

// take returns zeros past the end, so that its callers need check only once.
func (h *subHeaders) take(n int) []byte {
	if len(h.rest) < n {
		h.short = true
		return noHeader[:n]
	}
	p := h.rest[:n]
	h.rest = h.rest[n:]
	h.unclaimed -= int64(n)
	return p
}

// takeImage passes the header of a page's image, and reports whether replay restores it.
func (h *subHeaders) takeImage(version pgversion.Version) (restored bool) {
	image := h.take(5)
	h.claim(uint32(le.Uint16(image)))
	flags := image[4]
	if flags&imageHasHole != 0 && flags&version.ImageCompressed != 0 {
		h.take(2) // the hole's length
	}
	return flags&version.ImageApplied != 0
}

// claim counts a payload that follows the sub-headers.
func (h *subHeaders) claim(payload uint32) { h.unclaimed -= int64(payload) }
