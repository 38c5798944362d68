package fanout

import (
	"errors"
	"sync"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/socket"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

const (
	// smallStep is the most WAL that push sends for a client. Beyond it the
	// client's own goroutine takes over, and lends the bytes rather than copying them.
	smallStep = 32 << 10
	// copyStep bounds the memory that a stalled client takes.
	copyStep = 64 << 10
	// fileStep and lendStep save system calls in catch-up and under bulk load.
	fileStep = 128 << 10
	lendStep = 512 << 10
)

// batch has room for the largest step that is copied, after small ones, with their headers.
type batch [fileStep + smallStep + 1<<10]byte

// batches are taken only while sending, so an idle client costs none.
var batches = sync.Pool{New: func() any { return new(batch) }}

// startOf returns where frames begin in a buffer that files are read into. Some AMD processors
// copy at a third of their speed to an address that lies 1 to 31 bytes further into its page
// than the source does. Just such a shift is what a frame's header would give its WAL.
func startOf(room []byte) []byte { return room[64:64] }

// sender writes to one client. Usually whoever has new WAL calls push, which
// writes without blocking and wakes nobody. Everything else falls to the
// client's goroutine in run, where a slow client delays only itself.
type sender struct {
	client     *Client
	socket     *socket.Socket // nil under TLS or compression
	compressor *protocol.Compressor
	source     source

	mu   sync.Mutex
	next wal.LSN // where the next bytes start
	// limit is the highest position that the client may learn.
	limit wal.LSN
	// horizon is the last that the client was told.
	horizon wal.LSN
	// What push left for the goroutine, in this order.
	unsent  []byte
	pending buffer.Step
	failure error
	// closed is set once the sender has said its last.
	closed bool
}

func (w *sender) init(c *Client) {
	w.client = c
	w.source.client = c
	w.next = c.Start
	if c.early && c.Conn.Params[protocol.ParamCompression] == "zstd" {
		w.compressor = &protocol.Compressor{}
	} else {
		w.socket = socket.Of(c.Conn.NetConn())
	}
}

// run sends until the copy is over. It returns nil once both sides have said CopyDone.
func (w *sender) run() error {
	defer w.source.close()
	c := w.client
	for {
		ended, err := w.takeTurn()
		if err != nil {
			return err
		}
		if ended {
			break
		}
		<-c.wake
	}
	if err := c.Conn.Send(&pgproto3.CopyDone{}); err != nil {
		return pgserver.SendFailed(err)
	}
	for c.stopReason() == nil {
		<-c.wake
	}
	if reason := c.stopReason(); !errors.Is(reason, errCopyDone) {
		return reason
	}
	return nil
}

func (w *sender) takeTurn() (ended bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ended, err = w.sendAll()
	w.closed = ended || err != nil
	return ended, err
}

// sendAll sends until there is nothing more for now, or the copy has ended.
func (w *sender) sendAll() (ended bool, err error) {
	if err := w.write(w.unsent); err != nil {
		return false, err
	}
	w.unsent = nil
	if w.failure != nil {
		return false, w.failure
	}
	for {
		reason := w.client.stopReason()
		if errors.Is(reason, errCopyDone) {
			return true, nil
		}
		if reason != nil {
			return false, reason
		}
		step, err := w.takeStep()
		switch {
		case err != nil:
		case step.Kind == buffer.Ended:
			return true, nil
		case step.Kind == buffer.Wait:
			w.noteCaughtUp()
			return false, w.write(w.appendKeepalive(nil))
		case w.worthLending(step):
			err = w.lend(step)
		case w.isFarBehind(step):
			err = w.catchUp(step)
		default:
			err = w.copy(step)
		}
		if err != nil {
			return false, err
		}
	}
}

// takeStep returns the step that push left, or else the next.
func (w *sender) takeStep() (buffer.Step, error) {
	step := w.pending
	if step.Kind == buffer.Wait {
		return w.nextStep(w.stepSize())
	}
	w.pending = buffer.Step{}
	return step, nil
}

func (w *sender) noteCaughtUp() {
	c := w.client
	already := c.caughtUp.Swap(true)
	if !already {
		c.updateQuorum()
	}
}

func hasBytes(step buffer.Step) bool {
	return step.Kind == buffer.Confirmed || step.Kind == buffer.Early
}

// worthLending also takes a step that left the ring after it was planned and is too large for a batch.
func (w *sender) worthLending(step buffer.Step) bool {
	if w.socket == nil || !hasBytes(step) {
		return false
	}
	size := step.To - step.From
	if size > fileStep {
		return true
	}
	return size > smallStep && step.Kind == buffer.Confirmed && w.client.reader.InMemory(step.From)
}

func (w *sender) stepSize() int {
	switch {
	case w.socket == nil:
		return copyStep
	case w.client.early: // early bytes may be retracted, so a message must be read whole before it starts
		return copyStep
	case w.client.reader.InMemory(w.next):
		return lendStep
	}
	return fileStep
}

func (w *sender) nextStep(size int) (buffer.Step, error) {
	step, err := w.client.reader.Next(size)
	if errors.Is(err, buffer.ErrRewound) {
		return step, pgserver.HangUp(pgserver.Errorf(pgerrcode.InternalError,
			"walproxy has left its timeline for another branch; a standby that followed it needs pg_rewind"))
	}
	if errors.Is(err, buffer.ErrVoid) {
		return step, pgserver.HangUp(pgserver.Errorf(pgerrcode.InternalError,
			"early WAL that this proxy was sent has been retracted; it must connect again"))
	}
	if err != nil {
		return step, pgserver.HangUp(pgserver.Errorf(pgerrcode.InternalError,
			"WAL that was released to this standby has been retracted; the standby must be rebuilt"))
	}
	w.limit = step.Limit
	return step, nil
}

// copy sends a step, and any that are ready behind it, from a buffer.
func (w *sender) copy(step buffer.Step) error {
	scratch := batches.Get().(*batch)
	defer batches.Put(scratch)
	out, err := w.appendStep(w.appendKeepalive(startOf(scratch[:])), step, w.source.read)
	// An early client often has a confirmation and new bytes due together, and they compress better so.
	for w.client.early && err == nil && len(out) < smallStep {
		step, err = w.nextStep(smallStep)
		if err != nil || step.Kind == buffer.Wait || step.Kind == buffer.Ended {
			break
		}
		out, err = w.appendStep(out, step, w.source.read)
	}
	if writeErr := w.write(out); writeErr != nil {
		return writeErr
	}
	return err
}

func (w *sender) write(frames []byte) error {
	if len(frames) == 0 {
		return nil
	}
	if w.compressor != nil {
		packed, err := w.compress(frames)
		if err != nil {
			return pgserver.HangUp(err)
		}
		frames = packed
	}
	return pgserver.SendFailed(w.client.Conn.WriteFrames(frames))
}
