package follow

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

const (
	// askTimeout bounds one round of questions, and askInterval is the pause after it.
	askTimeout  = 3 * time.Second
	askInterval = 500 * time.Millisecond
	// loneProxyPatience is how long a silent host keeps a proxy with no group from acknowledging.
	loneProxyPatience = 5 * time.Second
	// settlingTime is how long a new learner does not call itself ready.
	settlingTime = 3 * time.Second
)

// learner finds out what a lost data_dir may have promised in this proxy's name.
// It gathers the answers, and lineage.Survey judges them.
type learner struct {
	settings *settings.Live
	store    *store.Store
	hosts    *prober
	logger   *zap.Logger

	mu sync.Mutex
	// createdAt is zero for a log that this process did not create.
	createdAt, firstAsked time.Time
	waitsFor              string
}

func newLearner(live *settings.Live, dataDir *store.Store, hosts *prober, logger *zap.Logger) *learner {
	return &learner{settings: live, store: dataDir, hosts: hosts, logger: logger}
}

func (l *learner) created() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.createdAt = time.Now()
}

func (l *learner) isNew() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.createdAt) < settlingTime
}

func (l *learner) describe(s ballot.Standing) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case s.Learning:
		return "it acknowledges nothing yet, because " + cmp.Or(l.waitsFor, "it has yet to stream from its upstream") +
			"; `walproxy join` ends the wait"
	case s.CatchUp != 0:
		return "it counts in no handover until it has the WAL up to " + s.CatchUp.String()
	}
	return ""
}

// prepare returns what a log that is still learning must run beside its stream, or nil.
func (l *learner) prepare(ctx context.Context, r route) (learn func(context.Context) error, err error) {
	isLearning := r.log.State().Standing.Learning
	if !isLearning && r.isAsBefore() {
		return nil, nil
	}
	if !isLearning {
		// A newer primary may end before the position that the old one had reached.
		return nil, r.log.Amend(func(s *ballot.Standing) { s.CatchUp = min(s.CatchUp, r.upstream.Flushed) })
	}
	var rule *quorum.Rule
	if r.conn.Role() == "" {
		names, err := r.conn.Show(ctx, "synchronous_standby_names")
		if err != nil {
			return nil, err
		}
		rule, _ = quorum.Parse(names) // with no rule, every other proxy must answer
	}
	return func(ctx context.Context) error { return l.run(ctx, r.log, r.upstream, rule) }, nil
}

// run asks until it has learned or ctx ends. It fails only if what it has learned cannot be stored.
func (l *learner) run(ctx context.Context, log *store.Log, upstream lineage.Candidate, rule *quorum.Rule) error {
	for {
		since := l.askingSince()
		survey := l.ask(ctx, upstream)
		survey.Rule = rule
		if ctx.Err() != nil {
			return nil
		}
		highest, objection := survey.Conclude()
		silent := strings.Join(survey.SilentHosts, ", ")
		switch {
		case objection != nil:
			l.wait(objection.Error())
		case survey.HeardEnough():
			return l.finish(log, highest, upstream)
		case survey.GroupSize == 0 && time.Since(since) >= loneProxyPatience:
			l.logger.Warn("acknowledging without word from every host; if one was promoted, commits may be lost",
				zap.String("silent", silent))
			return l.finish(log, highest, upstream)
		case survey.GroupSize == 0:
			l.wait(silent + " has not answered")
		case silent == "" && survey.MayLackHeir():
			l.wait("a proxy of the group has not answered, and Patroni lists no server that is down")
		case silent == "":
			l.wait("a host shows the ballot of a handover, and too few proxies have said that it is over")
		default:
			l.wait(silent + " has not answered, and neither have enough other proxies of the group")
		}
		if !backoff.Sleep(ctx, askInterval) {
			return nil
		}
	}
}

// askingSince returns when the first round began, on any connection.
func (l *learner) askingSince() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.firstAsked.IsZero() {
		l.firstAsked = time.Now()
	}
	return l.firstAsked
}

func (l *learner) wait(reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if reason != l.waitsFor {
		l.logger.Warn("this new log acknowledges nothing yet", zap.String("reason", reason))
	}
	l.waitsFor = reason
}

func (l *learner) finish(log *store.Log, highest ballot.Ballot, upstream lineage.Candidate) error {
	if err := log.Amend(func(s *ballot.Standing) { s.Learned(highest, upstream.Flushed) }); err != nil {
		return err
	}
	l.logger.Info("this new log acknowledges from now on",
		zap.Stringer("ballot", highest), zap.Stringer("counts_from", upstream.Flushed))
	return nil
}

// ask puts one round of questions to the other hosts and the other proxies, all at once.
func (l *learner) ask(ctx context.Context, upstream lineage.Candidate) lineage.Survey {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	file := l.settings.Get()
	survey := lineage.Survey{
		Upstream:  upstream,
		Name:      file.Upstream.ApplicationName,
		Ballots:   map[string]ballot.Ballot{},
		GroupSize: len(file.Members),
		HostsVary: file.PatroniAPI != nil,
	}
	if file.PatroniError != nil { // it may know of more hosts
		survey.SilentHosts = append(survey.SilentHosts, "Patroni")
	}
	var mu sync.Mutex
	var questions sync.WaitGroup
	for _, host := range file.Hosts {
		if host == upstream.Host {
			continue
		}
		questions.Go(func() {
			shown, err := l.askHost(ctx, host, upstream.SystemID)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				survey.SilentHosts = append(survey.SilentHosts, host.String())
			} else {
				survey.Ballots[host.String()] = shown
			}
		})
	}
	answered := map[string]bool{l.store.Instance: true}
	for _, member := range file.Members {
		questions.Go(func() {
			report, err := consoleclient.Ask(ctx, member)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				l.logger.Debug("a proxy of the group has not answered", zap.Error(err))
			} else if report.SystemID == upstream.SystemID && !answered[report.Instance] {
				answered[report.Instance] = true
				survey.Peers = append(survey.Peers, report)
			}
		})
	}
	questions.Wait()
	slices.Sort(survey.SilentHosts)
	return survey
}

// askHost returns the ballot of a host, standby or not. That of another cluster is none.
func (l *learner) askHost(ctx context.Context, host connstring.Host, systemID uint64) (ballot.Ballot, error) {
	conn, err := l.hosts.dialAside(ctx, host)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	id, err := conn.Identify(ctx)
	if err != nil || id.SystemID != systemID || conn.Role() == "tap" {
		return 0, err
	}
	shown, _, err := lineage.ReadBallot(ctx, conn)
	return shown, err
}
