// Package follow keeps the log following the best upstream, and takes early
// bytes from that upstream's tap.
//
// Run makes one attempt after another. Each chooses a host, has it judged, takes
// the forks in its history, and streams until something goes wrong. A handover
// pauses the follower between two attempts.
package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/proxy/internal/ack"
	"github.com/walproxy/walproxy/proxy/internal/archiving"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

const (
	firstRetry   = 10 * time.Millisecond
	longestRetry = time.Second
	// steadyConnection has lasted so long that its end is a new event, and retried at once.
	steadyConnection = 5 * time.Second
)

var errFenced = errors.New("fenced by a handover until its standby is promoted, or `walproxy resume`")

// Follower has one upstream connection at a time.
type Follower struct {
	settings *settings.Live
	store    *store.Store
	slots    *slots.Table
	acker    *ack.Acker
	archive  *archiving.Archive
	logger   *zap.Logger

	hosts   *prober
	learner *learner
	commits *commitWatch
	tap     *tapClient
	ahead   *aheadSwitch
	state   *tracker
	turns   *turns
	fills   fillRetries
}

// New contacts nobody.
func New(
	live *settings.Live, dataDir *store.Store, table *slots.Table, acker *ack.Acker,
	archive *archiving.Archive, logger *zap.Logger,
) *Follower {
	f := &Follower{
		settings: live,
		store:    dataDir,
		slots:    table,
		acker:    acker,
		archive:  archive,
		logger:   logger,
		hosts:    newProber(live, dataDir),
		tap:      newTapClient(live, dataDir, logger),
		ahead:    newAheadSwitch(live, logger),
		state:    newTracker(logger),
		turns:    newTurns(),
		fills:    fillRetries{delay: backoff.Delay{First: firstFillRetry, Longest: longestFillRetry}},
	}
	f.learner = newLearner(live, dataDir, f.hosts, logger)
	f.commits = newCommitWatch(f.hosts, logger)
	dataDir.OnFence(f.state.clearHalt)
	return f
}

// Run follows until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	if f.store.IsFenced() {
		f.logger.Warn("not streaming from the upstream", zap.Error(errFenced))
	}
	delay := backoff.Delay{First: firstRetry, Longest: longestRetry}
	for {
		began := time.Now()
		err := f.takeTurn(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > steadyConnection || isPromotion(err) || errors.Is(err, errFilled) {
			delay.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-f.turns.resumed:
		case <-time.After(delay.Next()):
		}
	}
}

// isPromotion reports an attempt that ended only because there is a newer timeline to follow.
func isPromotion(err error) bool {
	return errors.Is(err, pgclient.ErrTimelineEnded) || errors.As(err, new(newerPrimary))
}

// takeTurn makes one attempt, which only ever ends in an error, and reports it.
func (f *Follower) takeTurn(ctx context.Context) error {
	f.turns.take()
	defer f.turns.give()
	attempt, cancel := f.turns.untilWanted(ctx)
	defer cancel()
	err := f.attempt(attempt)
	if ctx.Err() == nil {
		f.state.ended(cmp.Or(context.Cause(attempt), err))
	}
	return err
}

// attempt follows the best host until something goes wrong or another is
// promoted. While fenced it only waits for a promotion.
func (f *Follower) attempt(ctx context.Context) error {
	var err error
	if f.store.IsFenced() {
		err = f.hosts.awaitNewer(ctx, connstring.Host{}, searchInterval)
	} else {
		err = f.followBest(ctx)
	}
	var promoted newerPrimary
	if errors.As(err, &promoted) {
		// Stored at once: the old primary is deposed even if the new one never answers again.
		return cmp.Or(f.note(promoted.Candidate), err)
	}
	return err
}

// followBest watches the other hosts from the start, because the chosen one can fall silent at any step.
func (f *Follower) followBest(ctx context.Context) error {
	host, err := f.hosts.choose(ctx)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	var promoted error
	watcher.Go(func() {
		if backoff.Sleep(ctx, probeInterval) {
			promoted = f.hosts.awaitNewer(ctx, host, probeInterval)
			end(promoted)
		}
	})
	err = f.follow(ctx, host)
	if isGap(err) {
		err = f.fill(ctx, host, err)
	}
	f.hosts.noteFailure(host, err)
	end(err)
	watcher.Wait()
	if errors.As(promoted, new(newerPrimary)) {
		return promoted
	}
	return err
}

// note deposes the upstreams that a proven candidate has replaced, which may lift the fence.
func (f *Follower) note(c lineage.Candidate) error {
	log, err := f.store.Log()
	if err != nil {
		return err
	}
	before := f.store.Lineage()
	err = log.Amend(func(s *ballot.Standing) {
		ours := before
		ours.Standing = *s
		*s = ours.Note(c)
	})
	if err != nil {
		return err
	}
	if before.Fenced() && !f.store.IsFenced() {
		f.logger.Info("a promotion has lifted the fence", zap.Stringer("host", c.Host),
			zap.Uint32("timeline", c.History.Timeline), zap.Stringer("ballot", c.Claim()))
	}
	if c.History.Timeline > before.NewestTimeline && !before.IsHeir(c) && !c.Relays {
		f.logger.Warn("a server was promoted with no ballot; unless it had a handover, commits may be lost",
			zap.Stringer("host", c.Host), zap.Uint32("timeline", c.History.Timeline))
	}
	return nil
}

// Settled is Ready, but gives a log that has just been created a moment to stop
// being a learner. A script that goes straight on then finds a full member.
func (f *Follower) Settled() error {
	if err := f.Ready(); err != nil {
		return err
	}
	if f.learner.isNew() && f.store.Lineage().IsLearner() {
		return fmt.Errorf("walproxy is a learner: %s", f.Learning())
	}
	return nil
}

// Learning says what a learner waits for, and is empty for a full member.
func (f *Follower) Learning() string {
	if !f.store.HasLog() {
		return f.learner.describe(ballot.Standing{Learning: true})
	}
	return f.learner.describe(f.store.Lineage().Standing)
}

// Ready returns why clients cannot be served yet, or nil.
func (f *Follower) Ready() error {
	if f.store.CanServe() {
		return nil
	}
	if cause := f.Status().Error; cause != "" {
		return fmt.Errorf("walproxy has not reached its upstream yet: %s", cause)
	}
	return errors.New("walproxy has not reached its upstream yet")
}

// Status describes the upstream connection.
func (f *Follower) Status() status.Upstream {
	fenced := f.store.IsFenced()
	state := f.state.status()
	state.Slot = f.settings.Get().Upstream.Slot
	if fenced {
		state.State = status.Fenced
		state.Error = errFenced.Error()
	}
	return state
}

// TapStatus describes the connection to the tap.
func (f *Follower) TapStatus() status.Tap { return f.tap.status() }

// Collect reports what cannot be computed from a status document.
func (f *Follower) Collect(m *metrics.Scrape) { m.Histogram(f.tap.lead.histogram) }

// Outage is how long the proxy has been without its upstream, or zero while it streams.
func (f *Follower) Outage() time.Duration { return f.state.outage() }

// LacksWalsender reports that the latest attempt found every walsender taken.
// It goes by the text, which has the answer of each host, and this name in any language.
func (f *Follower) LacksWalsender() bool {
	return strings.Contains(f.Status().Error, "max_wal_senders")
}

// CurrentHost is the host that relayed connections should go to.
func (f *Follower) CurrentHost(ctx context.Context) (connstring.Host, error) {
	if host, streaming := f.state.streamingFrom(); streaming {
		return host, nil
	}
	return f.hosts.choose(ctx)
}

// CanFollow returns why the log cannot follow a connection's host, or nil.
func (f *Follower) CanFollow(ctx context.Context, conn *pgclient.Conn) error {
	_, err := f.hosts.examine(ctx, conn)
	return err
}
