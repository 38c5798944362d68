package protocol

import "github.com/jackc/pglogrepl"

// Startup parameters by which a client opts in to the early stream. They have
// the form of custom settings, which a stock server accepts and ignores.
const (
	// ParamWindow is the most bytes that the client will hold beyond its confirmed position.
	ParamWindow = "walproxy.early_window"
	// ParamCompression is "zstd" or "none".
	ParamCompression = "walproxy.compression"
	// ParamAhead is "on" from a client that would acknowledge early bytes, and so wants Horizon messages.
	ParamAhead = "walproxy.ahead"
	// ParamRole comes back as a ParameterStatus, "tap" or "proxy", from a server that speaks the extension.
	ParamRole = "walproxy.role"
)

// The first byte of each CopyData payload that the early stream adds.
const (
	KindEarly      = 'e'
	KindConfirm    = 'c'
	KindRetract    = 'x'
	KindHorizon    = 'f'
	KindCompressed = 'z'
)

// Early carries bytes that the primary may not have flushed, and may yet lose.
type Early struct {
	SystemID uint64
	Timeline uint32
	Start    pglogrepl.LSN
	Data     []byte
}

// Decode reads a payload.
func (m *Early) Decode(payload []byte) error {
	p, err := body(payload, KindEarly, 20, MaxPayload)
	if err != nil {
		return err
	}
	*m = Early{be.Uint64(p), be.Uint32(p[8:]), lsnAt(p[12:]), p[20:]}
	return checkRange(m.Start, m.Data)
}

// AppendHeader adds the frame up to its WAL, of which the caller sends size bytes next.
func (m Early) AppendHeader(dst []byte, size int) []byte {
	dst = appendFrame(dst, KindEarly, 20+size)
	dst = be.AppendUint64(dst, m.SystemID)
	dst = be.AppendUint32(dst, m.Timeline)
	return appendLSN(dst, m.Start)
}

// Append adds the frame.
func (m Early) Append(dst []byte) []byte { return append(m.AppendHeader(dst, len(m.Data)), m.Data...) }

// Confirm says that the primary has flushed this connection's early bytes up to a position.
type Confirm struct{ UpTo pglogrepl.LSN }

// Decode reads a payload.
func (m *Confirm) Decode(payload []byte) error { return decodePosition(payload, KindConfirm, &m.UpTo) }

// Append adds the frame.
func (m Confirm) Append(dst []byte) []byte {
	return appendLSN(appendFrame(dst, KindConfirm, 8), m.UpTo)
}

// Retract withdraws this connection's early bytes from a position on. The stream resumes there.
type Retract struct{ To pglogrepl.LSN }

// Decode reads a payload.
func (m *Retract) Decode(payload []byte) error { return decodePosition(payload, KindRetract, &m.To) }

// Append adds the frame.
func (m Retract) Append(dst []byte) []byte { return appendLSN(appendFrame(dst, KindRetract, 8), m.To) }

// Horizon says that the early bytes that follow it are of the primary's present life from a position on.
// Below that, they may be left over from before a crash. Zero is no such position.
type Horizon struct{ At pglogrepl.LSN }

// Decode reads a payload.
func (m *Horizon) Decode(payload []byte) error { return decodePosition(payload, KindHorizon, &m.At) }

// Append adds the frame.
func (m Horizon) Append(dst []byte) []byte { return appendLSN(appendFrame(dst, KindHorizon, 8), m.At) }

func decodePosition(payload []byte, kind byte, into *pglogrepl.LSN) error {
	p, err := body(payload, kind, 8, 8)
	if err == nil {
		*into = lsnAt(p)
	}
	return err
}
