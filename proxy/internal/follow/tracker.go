package follow

import (
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/status"
)

// tracker is the follower's state as others see it.
type tracker struct {
	logger *zap.Logger

	mu    sync.Mutex
	shown status.Upstream
	host  connstring.Host
	// wireBytes counts the latest connection that streamed, or is nil.
	wireBytes     func() uint64
	lastStreaming time.Time
	// halt outlasts other errors, so that a flapping link cannot change what `resume --force` means.
	halt *haltedError
	// deadEnd is the latest attempt's error if that was one, as were all since deadSince.
	deadEnd   error
	deadSince time.Time
}

func newTracker(logger *zap.Logger) *tracker {
	now := time.Now()
	return &tracker{logger: logger, shown: status.Upstream{State: status.Connecting, Since: now}, lastStreaming: now}
}

func (t *tracker) streaming(host connstring.Host, wireBytes func() uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.host = host
	t.shown.Host = host.String()
	t.wireBytes = wireBytes
	t.deadEnd = nil
	t.setState(status.Streaming, "")
}

func (t *tracker) filling(source string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.deadEnd = nil
	t.setState(status.Connecting, "filling a gap from "+source)
}

// ended records why an attempt ended, and logs it unless that is no news.
func (t *tracker) ended(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state, level := status.Disconnected, zap.WarnLevel
	switch {
	case t.halt != nil:
		state, level = status.Halted, zap.ErrorLevel
		err = t.halt
	case isPromotion(err), errors.Is(err, errInterrupted), errors.Is(err, errAheadChanged), errors.Is(err, errFilled):
		state, level = status.Connecting, zap.InfoLevel
	}
	err = withWayOn(err)
	if t.shown.Error != err.Error() {
		t.logger.Log(level, "not streaming from the upstream", zap.Error(err))
	}
	t.setState(state, err.Error())
	t.noteDeadEnd(err)
}

// noteDeadEnd needs mu.
func (t *tracker) noteDeadEnd(err error) {
	switch {
	case errors.Is(err, errInterrupted): // so nothing was learned
	case !isDeadEnd(err):
		t.deadEnd = nil
	case t.deadEnd == nil:
		t.deadEnd = err
		t.deadSince = time.Now()
	default:
		t.deadEnd = err
	}
}

func (t *tracker) latestDeadEnd() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.deadEnd
}

func (t *tracker) lastingDeadEnd() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.deadSince) < deadEndPatience {
		return nil
	}
	return t.deadEnd
}

// setState needs mu.
func (t *tracker) setState(state, reason string) {
	now := time.Now()
	if t.shown.State == status.Streaming {
		t.lastStreaming = now
	}
	if state != t.shown.State {
		t.shown.Since = now
	}
	t.shown.State = state
	t.shown.Error = reason
}

// setHalt needs the turn.
func (t *tracker) setHalt(halt *haltedError) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.halt = halt
}

func (t *tracker) clearHalt() { t.setHalt(nil) }

func (t *tracker) halted() *haltedError {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.halt
}

func (t *tracker) status() status.Upstream {
	t.mu.Lock()
	defer t.mu.Unlock()
	shown := t.shown
	if t.wireBytes != nil {
		shown.WireBytes = t.wireBytes()
	}
	return shown
}

func (t *tracker) streamingFrom() (host connstring.Host, streaming bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.host, t.shown.State == status.Streaming
}

func (t *tracker) outage() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.shown.State == status.Streaming {
		return 0
	}
	return max(1, time.Since(t.lastStreaming))
}
