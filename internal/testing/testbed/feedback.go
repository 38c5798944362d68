package testbed

import (
	"encoding/binary"

	"github.com/jackc/pgx/v5/pgproto3"
)

// SendFeedback sends hot-standby feedback. Each id is epoch<<32 | xid.
func (s *Stream) SendFeedback(xmin, catalogXmin uint64) {
	s.bed.Helper()
	const noClock = 0
	message := binary.BigEndian.AppendUint64([]byte{'h'}, noClock)
	for _, id := range []uint64{xmin, catalogXmin} {
		message = binary.BigEndian.AppendUint64(message, id<<32|id>>32)
	}
	s.Send(&pgproto3.CopyData{Data: message})
}
