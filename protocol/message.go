package protocol

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
)

// The first byte of each CopyData payload in a stock replication stream.
//
// Every message type has a Decode, which takes a payload with that byte, and an
// Append, which adds a whole CopyData frame. Decoded WAL aliases the payload.
const (
	KindWAL       = 'w'
	KindKeepalive = 'k'
	KindStatus    = 'r'
	KindFeedback  = 'h'
)

// MaxPayload bounds any stream message. PostgreSQL sends at most 16 pages at once.
const MaxPayload = 1<<20 + 64

const postgresEpochMicros = 946684800 * 1_000_000

var be = binary.BigEndian

// appendFrame opens a CopyData frame whose payload is kind and size more bytes.
func appendFrame(dst []byte, kind byte, size int) []byte {
	return append(be.AppendUint32(append(dst, 'd'), uint32(4+1+size)), kind)
}

func appendLSN(dst []byte, at pglogrepl.LSN) []byte { return be.AppendUint64(dst, uint64(at)) }

func appendTime(dst []byte, t time.Time) []byte {
	return be.AppendUint64(dst, uint64(t.UnixMicro()-postgresEpochMicros))
}

func appendBool(dst []byte, b bool) []byte {
	if b {
		return append(dst, 1)
	}
	return append(dst, 0)
}

func lsnAt(p []byte) pglogrepl.LSN { return pglogrepl.LSN(be.Uint64(p)) }
func timeAt(p []byte) time.Time    { return time.UnixMicro(int64(be.Uint64(p)) + postgresEpochMicros) }

// body returns what follows the kind byte, if that is between least and most bytes.
func body(payload []byte, kind byte, least, most int) ([]byte, error) {
	if len(payload) <= least || len(payload)-1 > most || payload[0] != kind {
		return nil, fmt.Errorf("malformed replication message of kind %q and %d bytes", kind, len(payload))
	}
	return payload[1:], nil
}

func checkRange(start pglogrepl.LSN, data []byte) error {
	if start+pglogrepl.LSN(len(data)) < start {
		return fmt.Errorf("WAL at %s runs past the last position", start)
	}
	return nil
}

// WAL carries bytes that the primary has flushed (XLogData).
type WAL struct {
	Start pglogrepl.LSN
	End   pglogrepl.LSN // of all that the sender could send
	Time  time.Time
	Data  []byte
}

// Decode reads a payload.
func (m *WAL) Decode(payload []byte) error {
	p, err := body(payload, KindWAL, 24, MaxPayload)
	if err != nil {
		return err
	}
	*m = WAL{lsnAt(p), lsnAt(p[8:]), timeAt(p[16:]), p[24:]}
	return checkRange(m.Start, m.Data)
}

// AppendHeader adds the frame up to its WAL, of which the caller sends size
// bytes next. That spares a copy; Data is ignored.
func (m WAL) AppendHeader(dst []byte, size int) []byte {
	dst = appendFrame(dst, KindWAL, 24+size)
	dst = appendLSN(dst, m.Start)
	dst = appendLSN(dst, m.End)
	return appendTime(dst, m.Time)
}

// Append adds the frame.
func (m WAL) Append(dst []byte) []byte { return append(m.AppendHeader(dst, len(m.Data)), m.Data...) }

// Keepalive is the sender's sign of life.
type Keepalive struct {
	Sent      pglogrepl.LSN
	Time      time.Time
	WantReply bool
}

// Decode reads a payload.
func (m *Keepalive) Decode(payload []byte) error {
	p, err := body(payload, KindKeepalive, 17, 17)
	if err == nil {
		*m = Keepalive{lsnAt(p), timeAt(p[8:]), p[16] != 0}
	}
	return err
}

// Append adds the frame.
func (m Keepalive) Append(dst []byte) []byte {
	dst = appendFrame(dst, KindKeepalive, 17)
	dst = appendLSN(dst, m.Sent)
	dst = appendTime(dst, m.Time)
	return appendBool(dst, m.WantReply)
}

// Status is a receiver's progress. Zero means "no such position" and is sent as zero.
type Status struct {
	Write, Flush, Apply pglogrepl.LSN
	Time                time.Time
	WantReply           bool
}

// Decode reads a payload.
func (m *Status) Decode(payload []byte) error {
	p, err := body(payload, KindStatus, 33, 33)
	if err == nil {
		*m = Status{lsnAt(p), lsnAt(p[8:]), lsnAt(p[16:]), timeAt(p[24:]), p[32] != 0}
	}
	return err
}

// Append adds the frame.
func (m Status) Append(dst []byte) []byte {
	dst = appendFrame(dst, KindStatus, 33)
	dst = appendLSN(dst, m.Write)
	dst = appendLSN(dst, m.Flush)
	dst = appendLSN(dst, m.Apply)
	dst = appendTime(dst, m.Time)
	return appendBool(dst, m.WantReply)
}

// Feedback asks the primary to keep rows that a standby's queries need. Each
// transaction id is epoch<<32 | xid, and zero means none.
type Feedback struct {
	Time              time.Time
	Xmin, CatalogXmin uint64
}

// Decode reads a payload.
func (m *Feedback) Decode(payload []byte) error {
	p, err := body(payload, KindFeedback, 24, 24)
	if err == nil {
		*m = Feedback{timeAt(p), xidAt(p[8:]), xidAt(p[16:])}
	}
	return err
}

// Append adds the frame.
func (m Feedback) Append(dst []byte) []byte {
	dst = appendFrame(dst, KindFeedback, 24)
	dst = appendTime(dst, m.Time)
	dst = appendXid(dst, m.Xmin)
	return appendXid(dst, m.CatalogXmin)
}

func xidAt(p []byte) uint64 {
	const firstNormalXid = 3
	xid, epoch := be.Uint32(p), be.Uint32(p[4:])
	if xid < firstNormalXid {
		return 0
	}
	return uint64(epoch)<<32 | uint64(xid)
}

func appendXid(dst []byte, xid uint64) []byte {
	return be.AppendUint32(be.AppendUint32(dst, uint32(xid)), uint32(xid>>32))
}
