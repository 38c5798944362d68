// Package wal knows PostgreSQL's write-ahead log: how positions map to files,
// what timeline histories say, and where valid records begin and end. It does
// no I/O, and assumes a little-endian server with 8-byte alignment.
package wal

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
)

// LSN is a byte position in the log.
type LSN = pglogrepl.LSN

// PartialSuffix marks a segment file that is still being written.
const PartialSuffix = ".partial"

// Layout is what a cluster fixes at initdb and states at the head of every segment.
type Layout struct {
	SystemID    uint64 `json:"system_id,string"`
	SegmentSize int64  `json:"segment_size"`
	PageSize    int64  `json:"page_size"`
}

const (
	maxSegmentSize = 1 << 30
	maxPageSize    = 64 << 10
)

// Validate reports sizes that no PostgreSQL server can have.
func (l Layout) Validate() error {
	if !powerOfTwoIn(l.SegmentSize, 1<<20, maxSegmentSize) {
		return fmt.Errorf("WAL segment size %d is not a power of two between 1MB and 1GB", l.SegmentSize)
	}
	if !powerOfTwoIn(l.PageSize, 1<<10, maxPageSize) {
		return fmt.Errorf("WAL page size %d is not a power of two between 1kB and 64kB", l.PageSize)
	}
	return nil
}

// IsWorkable reports sizes with which WAL can be stored and scanned. They may be
// far smaller than Validate allows, so that a test crosses many pages and segments.
func (l Layout) IsWorkable() bool {
	return powerOfTwoIn(l.PageSize, 64, maxPageSize) && powerOfTwoIn(l.SegmentSize, 4*l.PageSize, maxSegmentSize)
}

func powerOfTwoIn(n, least, most int64) bool {
	return n >= least && n <= most && bits.OnesCount64(uint64(n)) == 1
}

// SegmentStart rounds at down to the start of its segment.
func (l Layout) SegmentStart(at LSN) LSN { return at &^ LSN(l.SegmentSize-1) }

// NextSegment is the start of the segment after the one that holds at.
func (l Layout) NextSegment(at LSN) LSN { return l.SegmentStart(at) + LSN(l.SegmentSize) }

// Offset is the place of at within its segment file.
func (l Layout) Offset(at LSN) int64 { return int64(at & LSN(l.SegmentSize-1)) }

// PageStart rounds at down to the start of its page.
func (l Layout) PageStart(at LSN) LSN { return at &^ LSN(l.PageSize-1) }

// SegmentName is PostgreSQL's name for the file that holds at on a timeline.
func (l Layout) SegmentName(timeline uint32, at LSN) string {
	return fmt.Sprintf("%08X%08X%08X", timeline, uint32(at>>32), int64(uint32(at))/l.SegmentSize)
}

// ParseSegmentName is the inverse of SegmentName.
func (l Layout) ParseSegmentName(name string) (timeline uint32, start LSN, ok bool) {
	if !IsSegmentName(name) {
		return 0, 0, false
	}
	low := int64(hexField(name[16:])) * l.SegmentSize
	if low >= 1<<32 {
		return 0, 0, false
	}
	return hexField(name[:8]), LSN(hexField(name[8:16]))<<32 | LSN(low), true
}

// IsSegmentName reports whether name has the form of a complete segment's.
func IsSegmentName(name string) bool { return len(name) == 24 && isUpperHex(name) }

func isUpperHex(text string) bool { return strings.Trim(text, "0123456789ABCDEF") == "" }

func hexField(digits string) uint32 {
	n, _ := strconv.ParseUint(digits, 16, 32) // callers have checked the digits
	return uint32(n)
}

// ParseLSN reads a position as PostgreSQL does. pglogrepl.ParseLSN would take
// trailing text and halves that overflow.
func ParseLSN(text string) (LSN, error) {
	highText, lowText, _ := strings.Cut(text, "/")
	high, highErr := strconv.ParseUint(highText, 16, 32)
	low, lowErr := strconv.ParseUint(lowText, 16, 32)
	if highErr != nil || lowErr != nil {
		return 0, fmt.Errorf("%.40q is not a WAL position such as 0/3000060", text)
	}
	return LSN(high<<32 | low), nil
}
