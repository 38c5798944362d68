package follow

import (
	"cmp"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

// joiner passes messages on, and within join makes one of small WAL messages that follow each other.
type joiner struct {
	apply func(payload []byte) error

	joining bool
	size    int // of all that this join has taken
	// joined is a WAL message with the bytes of those after it, up to end. It has yet to be applied.
	joined []byte
	end    wal.LSN
}

// join calls receive, and returns how many bytes that took. They have all been applied, even
// if the stream has ended: they may be a timeline's last.
func (j *joiner) join(receive func() error) (size int, err error) {
	j.size = 0
	j.joining = true
	outcome := receive()
	j.joining = false
	return j.size, cmp.Or(j.applyJoined(), outcome)
}

// take applies a message, or keeps it to be joined with the next.
func (j *joiner) take(payload []byte) error {
	if !j.joining {
		return j.apply(payload)
	}
	j.size += len(payload)
	var m protocol.WAL
	joinable := j.size < largeTurn && payload[0] == protocol.KindWAL && m.Decode(payload) == nil
	if joinable && len(j.joined) > 0 && m.Start == j.end {
		j.joined = append(j.joined, m.Data...)
		j.end += wal.LSN(len(m.Data))
		return nil
	}
	if err := j.applyJoined(); err != nil {
		return err
	}
	if !joinable {
		return j.apply(payload)
	}
	j.joined = append(j.joined, payload...)
	j.end = m.Start + wal.LSN(len(m.Data))
	return nil
}

func (j *joiner) applyJoined() error {
	payload := j.joined
	if len(payload) == 0 {
		return nil
	}
	j.joined = payload[:0]
	return j.apply(payload)
}
