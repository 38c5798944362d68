package proxy

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/upstream"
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
	error
	loss buffer.Loss
}

// follower keeps the log following the best upstream, one connection at a time.
type follower struct {
	*Server
	// turn is held for each attempt, and by a command that needs the log to stand still.
	turn chan struct{}
	wake chan struct{}

	mu        sync.Mutex
	interrupt context.CancelCauseFunc
	pausing   int
	state     status.Upstream
	host      upstream.Host
	stream    *upstream.Stream
	tap       status.Tap
	// haltedAt is the loss that the follower waits at, and accepted one that an operator has let pass.
	haltedAt, accepted buffer.Loss
	lastStreaming      time.Time
}

func newFollower(s *Server) *follower {
	now := s.clock.Now()
	return &follower{
		Server: s, turn: make(chan struct{}, 1), wake: make(chan struct{}, 1), lastStreaming: now,
		state: status.Upstream{State: status.Connecting, Since: now}, tap: status.Tap{State: status.Off},
	}
}

func (f *follower) run(ctx context.Context) {
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		began := f.clock.Now()
		err := f.takeTurn(ctx)
		if ctx.Err() != nil {
			return
		}
		f.report(err)
		var promoted newerPrimary
		if f.clock.Now().Sub(began) > 5*lastRetry || errors.Is(err, upstream.ErrTimelineEnded) || errors.As(err, &promoted) {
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

// takeTurn makes one attempt, which only ever ends in an error.
func (f *follower) takeTurn(ctx context.Context) error {
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	f.mu.Lock()
	f.interrupt = interrupt
	if f.pausing > 0 {
		interrupt(errInterrupted)
	}
	f.mu.Unlock()

	err := f.attempt(ctx)
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

// whilePaused runs a command with the upstream connection closed.
func (f *follower) whilePaused(command func() error) error {
	f.mu.Lock()
	f.pausing++
	if f.interrupt != nil {
		f.interrupt(errInterrupted)
	}
	f.mu.Unlock()
	f.turn <- struct{}{}
	defer func() {
		f.mu.Lock()
		f.pausing--
		f.mu.Unlock()
		<-f.turn
		signal(f.wake)
	}()
	return command()
}

func (f *follower) isFenced() bool {
	log := f.log.Load()
	return log != nil && log.State().Fenced
}

// report records why an attempt ended, and logs it unless that is no news.
func (f *follower) report(err error) {
	state, level := status.Disconnected, zap.WarnLevel
	var halted haltedError
	switch {
	case errors.As(err, &halted):
		state, level = status.Halted, zap.ErrorLevel
	case errors.Is(err, upstream.ErrTimelineEnded), errors.Is(err, errInterrupted):
		state, level = status.Connecting, zap.InfoLevel
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.haltedAt = halted.loss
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
func (f *follower) currentHost(ctx context.Context) (upstream.Host, error) {
	f.mu.Lock()
	host, streaming := f.host, f.state.State == status.Streaming
	f.mu.Unlock()
	if streaming {
		return host, nil
	}
	return f.chooseHost(ctx)
}
