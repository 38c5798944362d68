package follow

import (
	"errors"
	"fmt"

	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/ack"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// intake applies one upstream connection's messages to the log.
type intake struct {
	log      *store.Log
	feed     *store.Feed
	timeline uint32
	acker    *ack.Acker
	ahead    aheadTerms
}

func (f *Follower) newIntake(log *store.Log, feed *store.Feed) *intake {
	return &intake{log: log, feed: feed, timeline: log.History().Timeline, acker: f.acker}
}

// take applies one message, which is not empty.
func (in *intake) take(payload []byte) error {
	switch payload[0] {
	case protocol.KindWAL:
		var m protocol.WAL
		if err := m.Decode(payload); err != nil {
			return err
		}
		return in.feed.Flushed(m.Start, m.Data)
	case protocol.KindConfirm:
		var m protocol.Confirm
		if err := m.Decode(payload); err != nil {
			return err
		}
		return in.feed.Confirm(m.UpTo)
	case protocol.KindEarly:
		m, err := decodeEarly(payload, in.log.Layout().SystemID, in.timeline)
		if err != nil {
			return err
		}
		return in.feed.Early(m.Start, m.Data)
	case protocol.KindRetract:
		var m protocol.Retract
		if err := m.Decode(payload); err != nil {
			return err
		}
		return in.feed.Retract(m.To)
	case protocol.KindHorizon:
		return takeHorizon(payload, in.ahead.trustsUpstream(), in.feed.Horizon)
	case protocol.KindKeepalive:
		var m protocol.Keepalive
		if err := m.Decode(payload); err != nil {
			return err
		}
		if m.WantReply {
			in.acker.Answer()
		}
		return nil
	}
	return fmt.Errorf("unknown replication message of kind %q", payload[0])
}

// takeHorizon refuses one that was not asked for, since it lets early bytes be acknowledged.
func takeHorizon(payload []byte, wasAsked bool, apply func(wal.LSN)) error {
	var m protocol.Horizon
	if err := m.Decode(payload); err != nil {
		return err
	}
	if !wasAsked {
		return errors.New("the server sent a horizon that was not asked for")
	}
	apply(m.At)
	return nil
}

func decodeEarly(payload []byte, systemID uint64, timeline uint32) (protocol.Early, error) {
	var m protocol.Early
	if err := m.Decode(payload); err != nil {
		return m, err
	}
	if m.SystemID != systemID || m.Timeline != timeline {
		return m, fmt.Errorf("early WAL is of system identifier %d and timeline %d, and this proxy's of %d and %d",
			m.SystemID, m.Timeline, systemID, timeline)
	}
	return m, nil
}
