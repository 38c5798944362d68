package follow

import (
	"context"
	"errors"
	"sync"

	"github.com/walproxy/walproxy/proxy/internal/event"
)

var errInterrupted = errors.New("interrupted by an operator")

// turns shares the log between the follower's attempts and the commands that
// need it to stand still. A command that wants the turn interrupts whoever has it.
type turns struct {
	// taken is a lock that goes to waiters in order, so a waiting command comes before the next attempt.
	taken chan struct{}
	// resumed tells the follower that a command is over, and may have changed what it should do.
	resumed event.Signal

	mu        sync.Mutex
	interrupt context.CancelCauseFunc
	waiting   int // commands that want the turn
}

func newTurns() *turns { return &turns{taken: make(chan struct{}, 1), resumed: event.NewSignal()} }

func (t *turns) take() { t.taken <- struct{}{} }

func (t *turns) give() { <-t.taken }

// untilWanted gives whoever has the turn a context that ends when a command wants it.
func (t *turns) untilWanted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, interrupt := context.WithCancelCause(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.interrupt = interrupt
	if t.waiting > 0 {
		interrupt(errInterrupted)
	}
	return ctx, func() { interrupt(nil) }
}

// interruptFor runs a command in a turn of its own.
func (t *turns) interruptFor(command func() error) error {
	t.mu.Lock()
	t.waiting++
	if t.interrupt != nil {
		t.interrupt(errInterrupted)
	}
	t.mu.Unlock()

	t.take()
	defer t.resumed.Wake()
	defer t.give()
	t.mu.Lock()
	t.waiting--
	t.mu.Unlock()
	return command()
}
