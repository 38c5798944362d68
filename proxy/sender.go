package proxy

import (
	"errors"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/socket"
	"github.com/walproxy/walproxy/protocol"
)

const (
	// smallStep is the most WAL that push sends for a client. Beyond it the
	// client's own goroutine takes over, and lends the bytes rather than copying them.
	smallStep = 32 << 10
	// copyStep bounds the memory that a stalled client holds.
	copyStep = 64 << 10
	// fileStep and lendStep save system calls in catch-up and under bulk load.
	fileStep = 128 << 10
	lendStep = 512 << 10

	batchSize = fileStep + smallStep + 1<<10
)

// batches are held only while sending, so an idle client costs none.
var batches = sync.Pool{New: func() any { return new([batchSize]byte) }}

// sender writes one stream. Usually whoever has new WAL calls push, which
// writes without blocking and wakes nobody. Everything else falls to the
// stream's goroutine in send, where a slow client holds up only itself.
type sender struct {
	s          *stream
	socket     *socket.Socket // nil under TLS
	compressor *protocol.Compressor
	source     streamSource

	mu   sync.Mutex
	next lsn // where the next bytes start
	// limit is the highest position that the client may learn.
	limit lsn
	// What push left for the goroutine, in this order.
	unsent  []byte
	pending buffer.Step
	failure error
	// closed is set once the stream has said its last.
	closed bool
}

func (w *sender) init(s *stream) {
	w.s, w.next, w.socket = s, s.start, socket.Of(s.conn.NetConn())
	if s.early && s.conn.Params[protocol.ParamCompression] == "zstd" {
		w.compressor, w.socket = &protocol.Compressor{}, nil
	}
}

// push sends what is new if that can be done at once, and otherwise wakes the
// stream's goroutine. It reports whether it woke it.
func (w *sender) push(scratch *[batchSize]byte) bool {
	if w.socket != nil && w.mu.TryLock() {
		done := w.pushSmall(scratch[:0])
		w.mu.Unlock()
		if done {
			return false
		}
	}
	signal(w.s.wake)
	return true
}

func (w *sender) pushSmall(out []byte) (done bool) {
	if w.closed || w.unsent != nil || w.pending.Kind != buffer.Wait || w.failure != nil || !w.s.caughtUp.Load() {
		return false
	}
	for len(out) < smallStep {
		step, err := w.nextStep(w.stepSize())
		if err != nil {
			w.failure = err
			break
		}
		if done = step.Kind == buffer.Wait; done {
			break
		}
		if step.Kind == buffer.Ended || (hasBytes(step) && (step.To-step.From > smallStep || !w.s.reader.InMemory(step.From))) {
			w.pending = step
			break
		}
		w.source.pushing = true
		out, err = w.appendStep(out, step)
		w.source.pushing = false
		if errors.Is(err, errWouldWait) {
			w.pending = step
			break
		}
		if w.failure = err; err != nil {
			break
		}
	}
	if n := w.socket.TryWrite(out); n < len(out) {
		w.unsent = slices.Clone(out[n:])
		return false
	}
	return done
}

func hasBytes(step buffer.Step) bool {
	return step.Kind == buffer.Confirmed || step.Kind == buffer.Early
}

// send runs until the copy is over. It returns nil once both sides have said CopyDone.
func (s *stream) send() error {
	w := &s.sender
	defer w.source.close()
	for ; ; <-s.wake {
		w.mu.Lock()
		ended, err := w.sendAll()
		w.closed = ended || err != nil
		w.mu.Unlock()
		if err != nil {
			return err
		}
		if ended {
			break
		}
	}
	if err := s.conn.Send(&pgproto3.CopyDone{}); err != nil {
		return sendFailed(err)
	}
	for s.stopped.Load() == nil {
		<-s.wake
	}
	if reason := *s.stopped.Load(); !errors.Is(reason, errCopyDone) {
		return reason
	}
	return nil
}

// sendAll sends until there is nothing more for now, or the copy has ended.
func (w *sender) sendAll() (ended bool, err error) {
	if err := w.write(w.unsent); err != nil {
		return false, err
	}
	w.unsent = nil
	for w.failure == nil {
		if stopped := w.s.stopped.Load(); stopped != nil && errors.Is(*stopped, errCopyDone) {
			return true, nil
		} else if stopped != nil {
			return false, *stopped
		}
		step := w.pending
		if w.pending = (buffer.Step{}); step.Kind == buffer.Wait {
			if step, err = w.nextStep(w.stepSize()); err != nil {
				return false, err
			}
		}
		switch {
		case step.Kind == buffer.Ended:
			return true, nil
		case step.Kind == buffer.Wait:
			if !w.s.caughtUp.Swap(true) && w.s.synchronous.Load() {
				w.s.acker.update()
			}
			return false, w.write(w.appendKeepalive(nil))
		case w.socket != nil && hasBytes(step) && w.worthLending(step):
			err = w.lend(step)
		default:
			err = w.copy(step)
		}
		if err != nil {
			return false, err
		}
	}
	return false, w.failure
}

// worthLending also takes a step that left the ring after it was planned and is too large for a batch.
func (w *sender) worthLending(step buffer.Step) bool {
	size := step.To - step.From
	return size > fileStep || (size > smallStep && step.Kind == buffer.Confirmed && w.s.reader.InMemory(step.From))
}

func (w *sender) stepSize() int {
	switch {
	case w.socket == nil, w.s.early: // early bytes may be retracted, so a message must be read whole before it starts
		return copyStep
	case w.s.reader.InMemory(w.next):
		return lendStep
	}
	return fileStep
}

func (w *sender) nextStep(size int) (buffer.Step, error) {
	step, err := w.s.reader.Next(size)
	if err != nil {
		return step, hangUp{error: pgserver.Errorf("XX000", "WAL that was released to this standby has been retracted; the standby must be rebuilt")}
	}
	w.limit = step.Limit
	return step, nil
}

// copy sends a step, and any that are ready behind it, from a buffer.
func (w *sender) copy(step buffer.Step) error {
	batch := batches.Get().(*[batchSize]byte)
	defer batches.Put(batch)
	out, err := w.appendStep(w.appendKeepalive(batch[:0]), step)
	// An early client often has a confirmation and new bytes due together, and they compress better so.
	for w.s.early && err == nil && len(out) < smallStep {
		if step, err = w.nextStep(smallStep); err != nil || step.Kind == buffer.Wait || step.Kind == buffer.Ended {
			break
		}
		out, err = w.appendStep(out, step)
	}
	if writeErr := w.write(out); writeErr != nil {
		return writeErr
	}
	return err
}

func (w *sender) write(frames []byte) (err error) {
	if len(frames) == 0 {
		return nil
	}
	if w.compressor != nil {
		packed := batches.Get().(*[batchSize]byte)
		defer batches.Put(packed)
		if frames, err = w.compressor.Append(packed[:0], frames); err != nil {
			return hangUp{error: err}
		}
	}
	_, err = w.s.conn.NetConn().Write(frames)
	return sendFailed(err)
}

// lend sends a step from the ring by reference. A client so slow that the ring
// moves on mid-message gets the rest from the files.
func (w *sender) lend(step buffer.Step) error {
	var room [64]byte
	header := w.appendHeader(w.appendKeepalive(room[:0]), step)
	w.count(step)
	if err := w.socket.WriteMore(header); err != nil {
		return sendFailed(err)
	}
	at := step.From
	err := w.socket.WhileWritable(func(sendFile socket.SendFile) bool {
		return at < step.To && w.s.reader.Lend(at, int(step.To-at), func(fd int, offset int64, size int) int {
			n := sendFile(fd, offset, size)
			at += lsn(n)
			return n
		})
	})
	if err != nil || at == step.To {
		return sendFailed(err)
	}
	batch := batches.Get().(*[batchSize]byte)
	defer batches.Put(batch)
	for at < step.To {
		piece := batch[:min(step.To-at, copyStep-at%copyStep)]
		if err := w.source.read(w.s, piece, at); err != nil {
			return hangUp{w.readError(err, at), true} // an error message now would pass for WAL
		}
		if err := w.write(piece); err != nil {
			return err
		}
		at += lsn(len(piece))
	}
	return nil
}
