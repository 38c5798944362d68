package format

import (
	"encoding/binary"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// MaxBlockSize is the block size of every real cluster. Only tests have smaller segments.
const MaxBlockSize = 64 << 10

// BlockSize is the unit that has a checksum, and so the unit of reading from a file.
func BlockSize(layout wal.Layout) wal.LSN { return wal.LSN(min(MaxBlockSize, layout.SegmentSize/4)) }

// Sums are the checksums of the blocks from Start to End. The last block may be incomplete.
type Sums struct {
	Start, End wal.LSN
	List       []uint32
}

// SumsFrom returns Sums that begin at a segment's start and cover nothing yet.
func SumsFrom(start wal.LSN) Sums { return Sums{Start: start, End: start} }

// Add covers the next bytes, which lie within one block.
func (s *Sums) Add(block wal.LSN, p []byte) { s.Extend(block, len(p), s.Next(block, p)) }

// Next is the slow half of Add, and changes nothing. It returns the last block's sum once p is added.
func (s *Sums) Next(block wal.LSN, p []byte) uint32 {
	if s.End%block == 0 {
		return disk.Checksum(0, p)
	}
	return disk.Checksum(s.List[len(s.List)-1], p)
}

// Extend is the quick half of Add. It takes the number of bytes, and their sum from Next.
func (s *Sums) Extend(block wal.LSN, size int, sum uint32) {
	if s.End%block == 0 {
		s.List = append(s.List, 0)
	}
	s.List[len(s.List)-1] = sum
	s.End += wal.LSN(size)
}

// Total is the checksum of all the sums, as a Mark has it.
func (s *Sums) Total() uint32 {
	encoded := make([]byte, 0, 4*len(s.List))
	for _, sum := range s.List {
		encoded = binary.LittleEndian.AppendUint32(encoded, sum)
	}
	return disk.Checksum(0, encoded)
}

// WriteSums stores the sums of a complete segment.
func WriteSums(fsys disk.FS, segment string, sums []uint32) error {
	return disk.WriteRecord(fsys, SumsPath(segment), sums)
}

// ReadSums returns the sums of a complete segment. A missing file is damage.
func ReadSums(fsys disk.FS, layout wal.Layout, segment string) ([]uint32, error) {
	var sums []uint32
	if err := disk.ReadRecord(fsys, SumsPath(segment), &sums); err != nil {
		return nil, err
	}
	if wal.LSN(len(sums))*BlockSize(layout) != wal.LSN(layout.SegmentSize) {
		return nil, disk.Damaged(fsys, SumsPath(segment), "it lists %d blocks", len(sums))
	}
	return sums, nil
}
