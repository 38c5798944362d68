package fanout

import (
	"errors"
	"slices"

	"github.com/walproxy/walproxy/buffer"
)

// push sends what is new if that can be done at once, and otherwise wakes the
// client's goroutine. It never blocks, and reports whether it woke it.
func (w *sender) push(scratch *batch) (woke bool) {
	if w.socket != nil && w.mu.TryLock() {
		done := w.pushSmall(scratch[:0])
		w.mu.Unlock()
		if done {
			return false
		}
	}
	w.client.wake.Wake()
	return true
}

// pushSmall is the fast path, for a client that has everything so far and room
// in its socket: one write of a few small steps. It needs mu.
//
// A step counts as sent once the reader has handed it out, so whatever cannot be
// finished here must be left for the goroutine, and nothing may overtake it.
func (w *sender) pushSmall(out []byte) (done bool) {
	hasLeftovers := w.unsent != nil || w.pending.Kind != buffer.Wait || w.failure != nil
	if w.closed || hasLeftovers || !w.client.caughtUp.Load() {
		return false
	}
	out, done = w.appendSmallSteps(out)
	written := w.socket.TryWrite(out)
	if written < len(out) {
		w.unsent = slices.Clone(out[written:])
		return false
	}
	return done
}

// appendSmallSteps reports done if no step is left.
func (w *sender) appendSmallSteps(out []byte) (frames []byte, done bool) {
	for len(out) < smallStep {
		step, err := w.nextStep(w.stepSize())
		if err != nil {
			w.failure = err
			return out, false
		}
		if step.Kind == buffer.Wait {
			return out, true
		}
		if !w.isSmall(step) {
			w.pending = step
			return out, false
		}
		out, err = w.appendStep(out, step, w.source.readAtOnce)
		if errors.Is(err, errWouldWait) {
			w.pending = step
			return out, false
		}
		if err != nil {
			w.failure = err
			return out, false
		}
	}
	return out, false
}

func (w *sender) isSmall(step buffer.Step) bool {
	if !hasBytes(step) {
		return step.Kind != buffer.Ended
	}
	return step.To-step.From <= smallStep && w.client.reader.InMemory(step.From)
}
