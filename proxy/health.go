package proxy

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/health"
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/proxy/internal/follow"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

const (
	// firstSurvey leaves the proxy, and others that start with it, time to connect.
	firstSurvey    = time.Second
	surveyInterval = 4 * time.Second
)

// lookout surveys the group in the background, so that a scrape waits for no host.
type lookout struct {
	settings *settings.Live
	store    *store.Store
	follower *follow.Follower
	refusals health.Refusals
	latest   atomic.Pointer[health.Facts]
}

func newLookout(live *settings.Live, dataDir *store.Store, follower *follow.Follower) *lookout {
	l := &lookout{settings: live, store: dataDir, follower: follower}
	l.latest.Store(&health.Facts{})
	live.OnChange(l.refusals.Forget)
	return l
}

func (l *lookout) run(ctx context.Context) {
	for pause := firstSurvey; backoff.Sleep(ctx, pause); pause = surveyInterval {
		survey := l.survey()
		survey.Known = l.followed()
		survey.Refusals = &l.refusals
		l.latest.Store(new(survey.Gather(ctx)))
	}
}

func (l *lookout) survey() health.Survey {
	file := l.settings.Get()
	return health.Survey{
		File:     file.Run,
		Hosts:    file.Hosts,
		HostsErr: file.PatroniError,
		Patroni:  file.PatroniAPI,
		Members:  file.Members,
	}
}

// followed is what the follower has heard from its upstream, which spares that host a login. It may be nil.
func (l *lookout) followed() *health.Server {
	if l.follower.FollowsProxy() {
		host := l.follower.Status().Host
		return &health.Server{Address: host, Role: status.RoleProxy, SystemID: l.store.Lineage().SystemID}
	}
	heard, known := l.follower.CommitSettings()
	if !known || heard.InRecovery { // a standby must be tried as an heir
		return nil
	}
	return &health.Server{
		Address:  heard.Host.String(),
		Role:     status.RolePrimary,
		SystemID: heard.SystemID,
		Timeline: heard.History.Timeline,
		Flushed:  status.LSN(heard.Flushed),
		Rule:     heard.Rule,
		Level:    heard.Level,
	}
}

// status is the proxy as it is now, and its group as of the last survey.
func (l *life) status() status.Proxy { return l.statusWith(*l.lookout.latest.Load()) }

// freshStatus waits for a survey of its own.
func (l *life) freshStatus(ctx context.Context) status.Proxy {
	return l.statusWith(l.lookout.survey().Gather(ctx))
}

func (l *life) statusWith(facts health.Facts) status.Proxy {
	doc := l.ownStatus()
	doc.Health = new(health.Judge(facts.WithOwn(doc)))
	doc.Problems = health.Problems(doc)
	return doc
}

func collectHealth(m *metrics.Scrape, doc *status.Proxy) {
	group := doc.Health
	verdicts := []string{status.Sound, status.Degraded, status.Unprotected, status.Hanging, status.Unknown}
	for _, verdict := range verdicts {
		m.Flag("health", "1 for the verdict on the group.", group.Verdict == verdict, "verdict", verdict)
	}
	m.Flag("commits_wait", "Whether every commit is known to need a proxy of the group.",
		group.CommitsWait != nil && *group.CommitsWait)
	m.Gauge("spare_proxies", "More proxies that may fail, with commits still returning.", float64(group.Spare))
	m.Gauge("heirs", "Servers that could take a handover now.", float64(len(group.Heirs)))
	m.Gauge("refused_clients", "Clients that are refused again and again.", float64(len(doc.Refusals)))

	counts := map[string]int{status.Error: 0, status.Warning: 0}
	drift := false
	for _, problem := range doc.Problems {
		counts[problem.Level]++
		drift = drift || problem.Topic == health.TopicPatroni
	}
	for level, count := range counts {
		m.Gauge("problems", "Problems that `walproxy status` lists.", float64(count), "level", level)
	}
	m.Flag("patroni_drift", "Whether Patroni's configuration has left the recipe.", drift)
}
