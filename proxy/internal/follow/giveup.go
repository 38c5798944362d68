package follow

// This file decides whether `walproxy join --force` may give the log up.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
)

// trialPoll is how soon a trial ends once the log has gone on.
const trialPoll = 20 * time.Millisecond

var errGoesOn = errors.New("it follows its upstream")

// needsNewLog reports a dead end that a plain `walproxy join` does not end.
func needsNewLog(err error) bool { return isDeadEnd(err) && !errors.Is(err, lineage.ErrGone) }

// withWayOn names the command that ends a dead end.
func withWayOn(err error) error {
	if !needsNewLog(err) {
		return err
	}
	return fmt.Errorf("%w; if this is the right upstream, `walproxy join --force` sets the log aside and starts again",
		err)
}

// NeedsNewLog returns the latest attempt's error if only a new log can get past it, or nil.
func (f *Follower) NeedsNewLog() error {
	if err := f.state.latestDeadEnd(); needsNewLog(err) && !f.store.IsFenced() {
		return err
	}
	return nil
}

// MayGoOn returns a reason to keep the log that takes no attempt to find, or nil.
func (f *Follower) MayGoOn() error {
	switch {
	case f.store.IsFenced():
		return errFenced
	case f.Outage() == 0:
		return errGoesOn
	}
	return f.Halted()
}

// ProveDeadEnd makes one more attempt, since the last may be out of date. It
// returns nil if that shows that the log cannot go on, and otherwise why it may.
func (p Paused) ProveDeadEnd(ctx context.Context) error {
	f := p.follower
	if err := f.MayGoOn(); err != nil {
		return err
	}
	ctx, cancel := f.turns.untilWanted(ctx)
	defer cancel()
	if err := f.trial(ctx); !isDeadEnd(err) {
		return err
	}
	return f.hosts.hearFromLast(ctx)
}

// trial is an attempt that ends as soon as the log goes on.
func (f *Follower) trial(ctx context.Context) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	before := f.store.Lineage().Confirmed
	watcher.Go(func() {
		for backoff.Sleep(ctx, trialPoll) {
			if f.Outage() == 0 || f.store.Lineage().Confirmed != before {
				end(errGoesOn)
			}
		}
	})
	err := f.attempt(ctx)
	if ctx.Err() != nil {
		f.state.ended(errInterrupted)
	} else {
		f.state.ended(err)
	}
	return cmp.Or(context.Cause(ctx), err)
}

// hearFromLast fails if the host last followed is listed and silent: what the others
// say then shows nothing. If that host is not known, it may be any of them.
func (p *prober) hearFromLast(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	last := p.store.LastHost()
	isOther := func(host connstring.Host) bool { return last != "" && host.String() != last }
	for _, host := range slices.DeleteFunc(slices.Clone(p.settings.Get().Hosts), isOther) {
		conn, err := p.dialAside(ctx, host)
		if err != nil {
			return fmt.Errorf("%s may only be down; if it is gone for good, take it out of upstream.conninfo: %w",
				host, err)
		}
		conn.Close()
	}
	return nil
}
