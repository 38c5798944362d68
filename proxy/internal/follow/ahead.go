package follow

import (
	"errors"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/proxy/internal/settings"
)

var errAheadChanged = errors.New("reconnecting, to start or stop acknowledging ahead")

// upstreamKind decides who may state a horizon on a connection.
type upstreamKind int

const (
	// ofPrimary leaves it to the tap.
	ofPrimary upstreamKind = iota
	// ofStandby leaves it to nobody: no commit waits for such a connection.
	ofStandby
	// ofProxy leaves it to that proxy. A tap will not do, since the connection outlasts a crash of the primary.
	ofProxy
)

func kindOf(conn *pgclient.Conn, upstream lineage.Candidate) upstreamKind {
	switch {
	case conn.Role() == "proxy":
		return ofProxy
	case upstream.InRecovery:
		return ofStandby
	}
	return ofPrimary
}

// aheadTerms are what one upstream connection began with.
type aheadTerms struct {
	wanted   bool
	upstream upstreamKind
}

func (t aheadTerms) trustsTap() bool { return t.wanted && t.upstream == ofPrimary }

func (t aheadTerms) trustsUpstream() bool { return t.wanted && t.upstream == ofProxy }

// aheadSwitch is upstream.acknowledge, and the alarm that overrides it until a reload.
type aheadSwitch struct {
	settings *settings.Live
	logger   *zap.Logger

	mu    sync.Mutex
	alarm string
	// upstream is that of the latest connection.
	upstream upstreamKind
}

func newAheadSwitch(live *settings.Live, logger *zap.Logger) *aheadSwitch {
	s := &aheadSwitch{settings: live, logger: logger}
	live.OnChange(func() { s.setAlarm("") })
	return s
}

func (s *aheadSwitch) isOn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.alarm == "" && s.settings.Get().Upstream.AcknowledgesAhead()
}

func (s *aheadSwitch) setAlarm(alarm string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alarm = alarm
}

func (s *aheadSwitch) setUpstream(kind upstreamKind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.upstream = kind
}

// noteEnd raises the alarm if a connection ended in a contradiction.
func (s *aheadSwitch) noteEnd(cause error) {
	if !errors.Is(cause, buffer.ErrContradicted) {
		return
	}
	s.logger.Error("no longer acknowledging ahead: commits may have returned before this proxy had them",
		zap.Error(cause))
	s.setAlarm(fmt.Sprintf("%v; see that the tap reads the primary's own pg_wal, and then restart or reload", cause))
}

// AheadStatus says whether early bytes are being acknowledged, and if not, why.
func (f *Follower) AheadStatus() status.Ahead {
	file := f.settings.Get()
	facts := aheadFacts{tap: f.tap.status(), hasTap: file.Upstream.Tap != ""}
	_, facts.streaming = f.state.streamingFrom()
	if log, err := f.store.Log(); err == nil {
		facts.trust = log.Trust()
		facts.learning = log.State().Standing.Learning
	}
	f.ahead.mu.Lock()
	facts.alarm = f.ahead.alarm
	facts.upstream = f.ahead.upstream
	f.ahead.mu.Unlock()

	ahead := status.Ahead{Mode: file.Upstream.Acknowledge, Alarm: facts.alarm}
	if file.Upstream.AcknowledgesAhead() {
		ahead.Reason = facts.obstacle()
		ahead.Active = ahead.Reason == ""
	}
	return ahead
}

// aheadFacts are all that can keep a proxy from acknowledging ahead.
type aheadFacts struct {
	alarm                       string
	streaming, learning, hasTap bool
	upstream                    upstreamKind
	tap                         status.Tap
	trust                       buffer.Trust
}

// obstacle is empty if there is none.
func (f aheadFacts) obstacle() string {
	switch {
	case f.alarm != "":
		return "acknowledged bytes were contradicted, so it is off until a reload"
	case !f.streaming:
		return "the upstream is not streaming"
	case f.learning:
		return "the proxy is a learner"
	case f.trust.Earned:
		return ""
	case f.trust.Horizon != 0:
		return fmt.Sprintf("waiting for the upstream to confirm an early record beyond %s", f.trust.Horizon)
	case f.upstream == ofStandby:
		return "the upstream is a standby, where no commit waits"
	case f.upstream == ofProxy:
		return "the upstream proxy has sent no horizon: it is idle, too old, or not acknowledging ahead itself"
	case !f.hasTap:
		return "upstream.tap is not set"
	case f.tap.State == status.Resting:
		return "the tap is resting, since it saves too little"
	case f.tap.State != status.Streaming:
		return "the tap is not connected"
	}
	return "the tap has sent no horizon: upgrade it, or see its log"
}
