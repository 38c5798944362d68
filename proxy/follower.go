package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = time.Second
)

var (
	errInterrupted = errors.New("interrupted by an operator")
	errFenced      = errors.New("fenced by a handover until a newer timeline appears, or `walproxy resume`")
)

// haltedError is a fork that upstream.on_lost_commits does not allow.
type haltedError struct {
	host connstring.Host
	loss buffer.Loss
}

func (h *haltedError) Error() string {
	return fmt.Sprintf("the timeline of %s forks at %s and drops %d commits held here; "+
		"`walproxy resume --force` sets them aside and follows it", h.host, h.loss.From, h.loss.Commits)
}

// follower keeps the log following the best upstream, one connection at a time.
type follower struct {
	*Server
	// turn is held for each attempt, and by a command that needs the log to stand still.
	turn chan struct{}
	wake chan struct{}
	// accepted is a loss that an operator has let pass. It belongs to whoever has the turn.
	accepted buffer.Loss

	mu        sync.Mutex
	interrupt context.CancelCauseFunc
	waiting   int // commands that want the turn
	state     status.Upstream
	host      connstring.Host
	stream    *pgclient.Stream
	tap       status.Tap
	// halt outlasts other errors, so that a flapping link cannot change what `resume --force` means.
	halt          *haltedError
	lastStreaming time.Time
}

func newFollower(s *Server) *follower {
	now := s.clock.Now()
	return &follower{
		Server: s, turn: make(chan struct{}, 1), wake: make(chan struct{}, 1), lastStreaming: now,
		state: status.Upstream{State: status.Connecting, Since: now}, tap: status.Tap{State: status.Off},
	}
}

func (f *follower) run(ctx context.Context) {
	if f.isFenced() {
		f.logger.Warn("not streaming from the upstream", zap.Error(errFenced))
	}
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		began := f.clock.Now()
		err := f.takeTurn(ctx)
		if ctx.Err() != nil {
			return
		}
		var promoted newerPrimary
		if f.clock.Now().Sub(began) > 5*lastRetry || errors.Is(err, pgclient.ErrTimelineEnded) || errors.As(err, &promoted) {
			delay = firstRetry / 5
		}
		select {
		case <-ctx.Done():
			return
		case <-f.wake:
		case <-f.clock.After(delay):
		}
	}
}

// takeTurn makes one attempt, which only ever ends in an error, and reports it.
func (f *follower) takeTurn(ctx context.Context) error {
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	attempt, cancel := f.untilPaused(ctx)
	defer cancel()
	err := f.attempt(attempt)
	if ctx.Err() == nil {
		f.report(cmp.Or(context.Cause(attempt), err))
	}
	return err
}

// untilPaused gives whoever has the turn a context that ends when a command wants it.
func (f *follower) untilPaused(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, interrupt := context.WithCancelCause(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.interrupt = interrupt; f.waiting > 0 {
		interrupt(errInterrupted)
	}
	return ctx, func() { interrupt(nil) }
}

// whilePaused runs a command with the upstream connection closed.
func (f *follower) whilePaused(command func() error) error {
	f.mu.Lock()
	f.waiting++
	if f.interrupt != nil {
		f.interrupt(errInterrupted)
	}
	f.mu.Unlock()
	f.turn <- struct{}{}
	f.mu.Lock()
	f.waiting--
	f.mu.Unlock()
	defer signal(f.wake)
	defer func() { <-f.turn }()
	return command()
}

func (f *follower) isFenced() bool {
	log := f.log.Load()
	return log != nil && log.State().Fenced
}

func (f *follower) halted() *haltedError {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.halt
}

// setHalt needs the turn, under which halt may also be read. Nil clears it.
func (f *follower) setHalt(halt *haltedError) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.halt = halt
}

// report records why an attempt ended, and logs it unless that is no news.
func (f *follower) report(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	state, level := status.Disconnected, zap.WarnLevel
	switch {
	case f.halt != nil:
		state, level, err = status.Halted, zap.ErrorLevel, f.halt
	case errors.Is(err, pgclient.ErrTimelineEnded), errors.Is(err, errInterrupted), errors.As(err, new(newerPrimary)):
		state, level = status.Connecting, zap.InfoLevel
	}
	if f.state.Error != err.Error() {
		f.logger.Log(level, "not streaming from the upstream", zap.Error(err))
	}
	f.setState(state, err.Error())
}

// setState needs mu.
func (f *follower) setState(state, reason string) {
	now := f.clock.Now()
	if f.state.State == status.Streaming {
		f.lastStreaming = now
	}
	if state != f.state.State {
		f.state.Since = now
	}
	f.state.State, f.state.Error = state, reason
}

func (f *follower) status() status.Upstream {
	fenced := f.isFenced()
	f.mu.Lock()
	defer f.mu.Unlock()
	state := f.state
	if f.stream != nil {
		state.WireBytes = f.stream.WireBytes()
	}
	if fenced {
		state.State, state.Error = status.Fenced, errFenced.Error()
	}
	return state
}

// outage is how long the proxy has been without its upstream, or zero while it streams.
func (f *follower) outage() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state.State == status.Streaming {
		return 0
	}
	return max(1, f.clock.Now().Sub(f.lastStreaming))
}

// currentHost is the host that relayed connections should go to.
func (f *follower) currentHost(ctx context.Context) (connstring.Host, error) {
	f.mu.Lock()
	host, streaming := f.host, f.state.State == status.Streaming
	f.mu.Unlock()
	if streaming {
		return host, nil
	}
	return f.chooseHost(ctx)
}
