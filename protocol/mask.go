package protocol

import (
	"encoding/binary"
	"hash/crc32"
)

// A WAL record's checksum, prev-link and transaction id are noise to zstd, and
// a third of what it would send for small transactions. Yet they follow from
// the record and the one before it. A masker swaps each for its difference from
// that prediction, which is mostly zero.
//
// It finds records by fields that it never changes, so unmask undoes mask for
// any bytes at all. A wrong guess costs only compression. These sizes are part
// of the wire format, whatever the server's are.
const (
	maskPage                               = 8192
	maskShortHeader, maskLongHeader        = 24, 40
	maskRecordHeader                       = 24
	xidOffset, prevOffset, recordCRCOffset = 4, 8, 20
)

var le = binary.LittleEndian

// masker remembers the last record of its connection.
type masker struct {
	start uint64
	xid   uint32
}

func (m *masker) mask(record []byte, start uint64) {
	xid := le.Uint32(record[xidOffset:])
	flipChecksum(record)
	le.PutUint32(record[xidOffset:], xid-m.xid)
	le.PutUint64(record[prevOffset:], le.Uint64(record[prevOffset:])-m.start)
	*m = masker{start, xid}
}

func (m *masker) unmask(record []byte, start uint64) {
	xid := le.Uint32(record[xidOffset:]) + m.xid
	le.PutUint32(record[xidOffset:], xid)
	le.PutUint64(record[prevOffset:], le.Uint64(record[prevOffset:])+m.start)
	flipChecksum(record)
	*m = masker{start, xid}
}

func flipChecksum(record []byte) {
	sum := crc32.Update(crc32.Checksum(record[maskRecordHeader:], castagnoli), castagnoli, record[:recordCRCOffset])
	le.PutUint32(record[recordCRCOffset:], le.Uint32(record[recordCRCOffset:])^sum)
}

// eachRecord visits the records in the WAL that frames carry. It stops at a malformed frame.
func eachRecord(frames []byte, visit func(record []byte, start uint64)) {
	for len(frames) > 0 {
		payload, rest, err := cutFrame(frames)
		if err != nil {
			return
		}
		var flushed WAL
		var early Early
		if payload[0] == KindWAL && flushed.Decode(payload) == nil {
			eachRecordAt(flushed.Data, uint64(flushed.Start), visit)
		} else if payload[0] == KindEarly && early.Decode(payload) == nil {
			eachRecordAt(early.Data, uint64(early.Start), visit)
		}
		frames = rest
	}
}

// eachRecordAt visits whatever looks like a record and lies within one page.
// The data begins at a WAL position. Each round takes what it has of one page,
// skips the page header if that is there, and hops from record to record by their lengths.
func eachRecordAt(data []byte, at uint64, visit func(record []byte, start uint64)) {
	const longHeaderFlag = 2
	align := func(n uint64) uint64 { return (n + 7) &^ 7 }
	for len(data) > 0 {
		size := min(uint64(len(data)), maskPage-at%maskPage)
		next := align(at) - at // where in data a record may start
		if at%maskPage == 0 && size >= maskShortHeader {
			next = maskShortHeader
			if data[2]&longHeaderFlag != 0 {
				next = maskLongHeader
			}
			next += align(uint64(le.Uint32(data[16:]))) // the rest of a record from the page before
		}
		for next+maskRecordHeader <= size {
			length := uint64(le.Uint32(data[next:]))
			if length < maskRecordHeader || next+length > size {
				break
			}
			visit(data[next:next+length], at+next)
			next += align(length)
		}
		data = data[size:]
		at += size
	}
}
