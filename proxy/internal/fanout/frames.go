package fanout

import (
	"errors"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// appendKeepalive adds one if it is due. It names no position beyond the limit,
// even to a client that started there.
func (w *sender) appendKeepalive(out []byte) []byte {
	c := w.client
	answer := c.mustAnswer.Swap(false)
	ask := c.mustAsk.Swap(false)
	if !answer && !ask {
		return out
	}
	sent := min(max(c.Start, c.sentEnd()), w.limit)
	return protocol.Keepalive{Sent: sent, Time: time.Now(), WantReply: ask}.Append(out)
}

func (w *sender) appendHeader(out []byte, step buffer.Step) []byte {
	size := int(step.To - step.From)
	if step.Kind == buffer.Early {
		c := w.client
		m := protocol.Early{SystemID: c.Log.Layout().SystemID, Timeline: c.Timeline, Start: step.From}
		return m.AppendHeader(out, size)
	}
	return protocol.WAL{Start: step.From, End: step.Limit, Time: time.Now()}.AppendHeader(out, size)
}

// appendHorizon passes on the horizon of the log's source of early bytes, if it has changed.
// A source states its horizon before its bytes, so the client too hears of it first.
func (w *sender) appendHorizon(out []byte) []byte {
	horizon := w.client.Log.Trust().Horizon
	if horizon == w.horizon {
		return out
	}
	w.horizon = horizon
	return protocol.Horizon{At: horizon}.Append(out)
}

// appendStep adds a step's whole frame, or nothing. The room for it is there, since out is a batch.
func (w *sender) appendStep(out []byte, step buffer.Step, read func([]byte, wal.LSN) error) ([]byte, error) {
	if step.Kind == buffer.Early && w.client.ahead {
		out = w.appendHorizon(out)
	}
	switch step.Kind {
	case buffer.Confirm:
		out = protocol.Confirm{UpTo: step.To}.Append(out)
	case buffer.Retract:
		out = protocol.Retract{To: step.To}.Append(out)
	default:
		header := w.appendHeader(out, step)
		frame := header[:len(header)+int(step.To-step.From)]
		err := read(frame[len(header):], step.From)
		if errors.Is(err, buffer.ErrRetracted) { // the next step says how to go on
			return out, nil
		}
		if err != nil {
			return out, w.readError(err, step.From)
		}
		out = frame
	}
	w.count(step)
	return out, nil
}

// count comes before the write, because the client may report before that returns.
func (w *sender) count(step buffer.Step) {
	if step.Kind == buffer.Confirmed || step.Kind == buffer.Confirm {
		if isFirst := w.client.sent.Swap(uint64(step.To)) == 0; isFirst {
			w.client.updateQuorum()
		}
	}
	if step.Kind == buffer.Early && w.client.ahead {
		w.client.sentEarly.Store(uint64(step.To))
	}
	if step.Kind != buffer.Confirm {
		w.next = step.To
	}
}

// readError words a failed read for the client.
func (w *sender) readError(err error, at wal.LSN) error {
	c := w.client
	if errors.Is(err, errWouldWait) || errors.Is(err, c.stopReason()) {
		return err
	}
	if !errors.Is(err, buffer.ErrRemoved) {
		return store.ClientError(err)
	}
	segment := c.Log.Layout().SegmentName(c.Timeline, at)
	return &pgserver.Error{
		Code:    pgerrcode.UndefinedFile,
		Message: "requested WAL segment " + segment + " has already been removed",
		Hint:    "The oldest WAL that walproxy keeps is at " + c.Log.State().Oldest.String() + ".",
	}
}
