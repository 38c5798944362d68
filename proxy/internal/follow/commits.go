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
)

const (
	// commitsInterval is how often the upstream is asked whom its commits wait for. Each time is a login.
	commitsInterval = 4 * time.Second
	// longestCommitsRetry keeps a server that has no walsender to spare from logging many refusals.
	longestCommitsRetry = time.Minute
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
}

// commitWatch keeps the CommitSettings of the host that is being streamed from.
// A reload there changes them without a word to the stream, so it has to ask.
type commitWatch struct {
	hosts  *prober
	logger *zap.Logger
	latest atomic.Pointer[CommitSettings] // nil while they are not known
	// isProxy is set while that host is another walproxy.
	isProxy atomic.Bool
}

// run asks at intervals until ctx ends. It keeps no connection, since that would take up a walsender.
func (w *commitWatch) run(ctx context.Context, host connstring.Host) {
	defer w.latest.Store(nil)
	defer w.isProxy.Store(false)
	delay := backoff.Delay{First: commitsInterval, Longest: longestCommitsRetry}
	for {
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
		if !backoff.Sleep(ctx, delay.Next()) {
			return
		}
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
