package proxy

import (
	"errors"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/protocol"
)

// appendKeepalive adds one if it is due. It names no position beyond the limit,
// even to a client that started there.
func (w *sender) appendKeepalive(out []byte) []byte {
	answer, ask := w.s.mustAnswer.Swap(false), w.s.mustAsk.Swap(false)
	if !answer && !ask {
		return out
	}
	return protocol.Keepalive{Sent: min(max(w.s.start, w.s.sentEnd()), w.limit), Time: w.s.clock.Now(), WantReply: ask}.Append(out)
}

func (w *sender) appendHeader(out []byte, step buffer.Step) []byte {
	if step.Kind == buffer.Early {
		return protocol.Early{SystemID: w.s.wal.Layout().SystemID, Timeline: w.s.timeline, Start: step.From}.AppendHeader(out, int(step.To-step.From))
	}
	return protocol.WAL{Start: step.From, End: step.Limit, Time: w.s.clock.Now()}.AppendHeader(out, int(step.To-step.From))
}

// appendStep adds a step's whole frame, or nothing.
func (w *sender) appendStep(out []byte, step buffer.Step) ([]byte, error) {
	switch step.Kind {
	case buffer.Confirm:
		out = protocol.Confirm{UpTo: step.To}.Append(out)
	case buffer.Retract:
		out = protocol.Retract{To: step.To}.Append(out)
	default:
		frame := w.appendHeader(out, step)
		size := int(step.To - step.From)
		err := w.source.read(w.s, frame[len(frame):][:size], step.From)
		if errors.Is(err, buffer.ErrRetracted) { // the next step says how to go on
			return out, nil
		}
		if err != nil {
			return out, w.readError(err, step.From)
		}
		out = frame[:len(frame)+size]
	}
	w.count(step)
	return out, nil
}

// count comes before the write, because the client may report before that returns.
func (w *sender) count(step buffer.Step) {
	if step.Kind == buffer.Confirmed || step.Kind == buffer.Confirm {
		w.s.sent.Store(uint64(step.To))
	}
	if step.Kind != buffer.Confirm {
		w.next = step.To
	}
}

func (w *sender) readError(err error, at lsn) error {
	if stopped := w.s.stopped.Load(); errors.Is(err, errWouldWait) || (stopped != nil && errors.Is(err, *stopped)) {
		return err
	}
	if !errors.Is(err, buffer.ErrRemoved) {
		return storeError(err)
	}
	return &pgserver.Error{
		Code: "58P01", Message: "requested WAL segment " + w.s.wal.Layout().SegmentName(w.s.timeline, at) + " has already been removed",
		Hint: "The oldest WAL that walproxy keeps is at " + w.s.wal.State().Oldest.String() + ".",
	}
}
