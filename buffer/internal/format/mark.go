package format

import (
	"errors"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// SectorSize is the mark's size, and the most that a disk writes atomically.
const SectorSize = 512

// maxPosition leaves room to add sizes to any position.
const maxPosition = 1 << 62

// Mark is all that must change atomically. It is rewritten in place, so it can
// be stored on a full disk.
type Mark struct {
	Timeline uint32 `json:"timeline"`
	// LSN is the end of the WAL that is both confirmed and durable.
	LSN wal.LSN `json:"lsn"`
	// Anchor is where a scan must start so as to check the records that follow
	// LSN: the start of the last whole record, or of a page if none is known.
	Anchor wal.LSN `json:"anchor"`
	// Oldest is the start of the first segment kept.
	Oldest wal.LSN `json:"oldest"`
	// Opening lasts from a log's creation until the mark has passed a whole record.
	Opening bool `json:"opening,omitempty"`
	// Sealed is the end of the segments that have their final names and their sums.
	Sealed wal.LSN `json:"sealed"`
	// Sum covers the bytes from Sealed to LSN, which have no file in sums/ yet.
	Sum uint32 `json:"sum"`

	// OnlyFlushed is set while all the WAL beyond LSN is what the primary has flushed, and none came early.
	OnlyFlushed bool `json:"only_flushed,omitempty"`
	// Rewinds counts the times that the log has gone back to an ancestor timeline.
	Rewinds uint32 `json:"rewinds,omitempty"`

	ballot.Standing
	// Released is the end of the held tail that a handover let out, or zero.
	Released wal.LSN `json:"released"`
}

// Encode returns the mark's sector.
func (m Mark) Encode() ([]byte, error) { return disk.EncodeRecord(m, SectorSize) }

// Create stores the mark in a new file, in place of any other.
func (m Mark) Create(fsys disk.FS) error {
	sector, err := m.Encode()
	if err != nil {
		return err
	}
	return disk.WriteFile(fsys, MarkName, sector)
}

// Check refuses a mark, or its layout, that passes its checksum and still cannot be.
func (m Mark) Check(layout wal.Layout) error {
	if err := CheckLayout(layout); err != nil {
		return err
	}
	inRange := m.Timeline != 0 && m.LSN <= maxPosition
	inOrder := m.Oldest <= min(m.Sealed, m.Anchor) && m.Sealed <= m.LSN && m.Anchor <= m.LSN+wal.LSN(layout.PageSize)
	aligned := layout.Offset(m.Oldest) == 0 && layout.Offset(m.Sealed) == 0
	if !inRange || !inOrder || !aligned {
		return errors.New("its positions are out of order")
	}
	return nil
}
