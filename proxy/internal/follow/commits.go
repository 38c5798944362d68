package follow

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/proxy/internal/event"
)

const (
	// commitsInterval is how often the upstream is asked whom its commits wait for. Each time is a login.
	commitsInterval = 4 * time.Second
	// longestCommitsRetry keeps a server that has no walsender to spare from logging many refusals.
	longestCommitsRetry = time.Minute
	// While the stream is being batched, an answer is renewed after renewAfter, and relied on for reliableFor.
	renewAfter  = 900 * time.Millisecond
	reliableFor = 1100 * time.Millisecond
)

// CommitSettings say what the upstream's commits wait for.
type CommitSettings struct {
	// Host is the upstream, and Identity what it had flushed when it was asked, with no ancestors.
	Host connstring.Host
	pgclient.Identity
	InRecovery bool
	// StandbyNames is its synchronous_standby_names, and Rule the same, parsed: nil if it is empty.
	StandbyNames string
	Rule         *quorum.Rule
	// NamesProxy reports that Rule lists this proxy, itself or through "*".
	NamesProxy bool
	// Level is its synchronous_commit, which a role, a database or a session may override.
	Level string

	askedAt time.Time
}

// commitWatch keeps the CommitSettings of the host that is being streamed from.
// A reload there changes them without a word to the stream, so it has to ask.
type commitWatch struct {
	hosts  *prober
	logger *zap.Logger
	latest atomic.Pointer[CommitSettings] // nil while they are not known
	// isProxy is set while that host is another walproxy.
	isProxy atomic.Bool
	// wanted brings the next question forward.
	wanted event.Signal
}

func newCommitWatch(hosts *prober, logger *zap.Logger) *commitWatch {
	return &commitWatch{hosts: hosts, logger: logger, wanted: event.NewSignal()}
}

// mayWait reports that, as far as is known, a commit may wait for this proxy.
func (w *commitWatch) mayWait() bool {
	latest := w.latest.Load()
	return latest == nil || latest.NamesProxy
}

// renew is for a caller that is about to rely on no commit waiting. It reports whether that
// has been said recently enough, and has the upstream asked again before it no longer has.
func (w *commitWatch) renew(now time.Time) (reliable bool) {
	latest := w.latest.Load()
	if latest == nil || latest.NamesProxy {
		return false
	}
	age := now.Sub(latest.askedAt)
	if age >= renewAfter {
		w.wanted.Wake()
	}
	return age < reliableFor
}

// run asks at intervals until ctx ends. It keeps no connection, since that would take up a walsender.
func (w *commitWatch) run(ctx context.Context, host connstring.Host) {
	defer w.latest.Store(nil)
	defer w.isProxy.Store(false)
	delay := backoff.Delay{First: commitsInterval, Longest: longestCommitsRetry}
	for ctx.Err() == nil {
		current, err := w.ask(ctx, host)
		previous := w.latest.Swap(current)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil && current == nil:
			w.isProxy.Store(true)
			<-ctx.Done()
			return
		case err == nil:
			delay.Reset()
		case previous != nil:
			w.logger.Info("cannot tell whether the upstream's commits wait for this proxy", zap.Error(err))
		}
		w.await(ctx, delay.Next())
	}
}

// await returns when the next question is due or wanted, or ctx has ended.
func (w *commitWatch) await(ctx context.Context, longest time.Duration) {
	select {
	case <-w.wanted: // of the question that has just been asked
	default:
	}
	select {
	case <-ctx.Done():
	case <-w.wanted:
	case <-time.After(longest):
	}
}

func (w *commitWatch) ask(ctx context.Context, host connstring.Host) (*CommitSettings, error) {
	ctx, cancel := context.WithTimeout(ctx, commitsInterval)
	defer cancel()
	conn, err := w.hosts.dialAside(ctx, host)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return w.read(ctx, conn)
}

// read returns nil for another proxy, which has no commits of its own.
func (w *commitWatch) read(ctx context.Context, conn *pgclient.Conn) (*CommitSettings, error) {
	if conn.Role() != "" {
		return nil, nil
	}
	askedAt := time.Now()
	names, err := conn.Show(ctx, "synchronous_standby_names")
	if err != nil {
		return nil, err
	}
	level, err := conn.Show(ctx, "synchronous_commit")
	if err != nil {
		return nil, err
	}
	rule, err := quorum.Parse(names)
	if err != nil {
		return nil, fmt.Errorf("synchronous_standby_names: %w", err)
	}
	identity, err := conn.Identify(ctx)
	if err != nil {
		return nil, err
	}
	self := w.hosts.settings.Get().Upstream.ApplicationName
	return &CommitSettings{
		Host:         conn.Host,
		Identity:     identity,
		InRecovery:   conn.InRecovery(),
		StandbyNames: names,
		Rule:         rule,
		NamesProxy:   rule.Names(self),
		Level:        level,
		askedAt:      askedAt,
	}, nil
}

// FollowsProxy reports that the host being streamed from is known to be another walproxy.
func (f *Follower) FollowsProxy() bool { return f.commits.isProxy.Load() }

// CommitSettings returns the upstream's, as of a few seconds ago. They are not known
// while the proxy is not streaming, or its upstream is another proxy or refuses a second login.
func (f *Follower) CommitSettings() (current CommitSettings, known bool) {
	latest := f.commits.latest.Load()
	if latest == nil {
		return CommitSettings{}, false
	}
	return *latest, true
}
