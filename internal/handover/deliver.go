package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/handover/plan"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	pollInterval = 20 * time.Millisecond
	// stallLimit is how long the standby may get nowhere with a proxy that can be
	// spared. It is more than the usual wal_retrieve_retry_interval.
	stallLimit = 7 * time.Second
)

var errPaused = errors.New("the standby's replay is paused, which keeps it from connecting to the proxy: " +
	"run pg_wal_replay_resume() on it")

// delivery brings the WAL of fenced proxies to the standby, one step at a time.
type delivery struct {
	*roster
	promise ballot.Ballot
	view    standbyView

	plan    plan.Plan
	hasPlan bool
	// calledBack is set once a poor plan has had the proxies that were set aside asked again.
	calledBack bool
	link       link
	// stalled is the last proxy from which the standby got nothing. An equal one is preferred.
	stalled *proxy
	// progressed is when the standby last flushed or replayed anything, or was given another proxy.
	progressed time.Time
	// replayedWhenFlushed is where replay stood when the standby first had everything.
	replayedWhenFlushed wal.LSN
}

// link is how the standby gets WAL from a proxy.
type link struct {
	proxy *proxy
	// name is the standby's application_name there.
	name string
	// own is its walreceiver, if that streams from the proxy of its own accord.
	own receiver
	// checked is set once it can get WAL from that proxy alone, and what it has agrees with the plan.
	checked bool
}

// deliver returns the standby's state once it lacks nothing, and the proxies that this answers for.
func (h *handover) deliver(
	ctx context.Context, fenced []*proxy, promise ballot.Ballot,
) (view standbyView, counted []*proxy, err error) {
	d := &delivery{roster: h.newRoster(fenced), promise: promise}
	defer d.endGrant(context.WithoutCancel(ctx))
	err = d.repeat(ctx, func() (string, error) { return d.step(ctx) }, func() { d.hasPlan = false })
	for _, p := range d.plan.Counted {
		counted = append(counted, d.find(p))
	}
	return d.view, counted, err
}

// step returns why the standby is not there yet, or "" once it is.
func (d *delivery) step(ctx context.Context) (obstacle string, err error) {
	if err := d.observe(ctx); err != nil {
		return "", err
	}
	// The last plan is a fresh one that finds nothing lacking, and so has compared all that was delivered.
	if d.needsPlan() {
		if err := d.makePlan(ctx); err != nil {
			return "", err
		}
	}
	if d.plan.Source == nil {
		return d.awaitReplay(ctx)
	}
	return d.feed(ctx)
}

func (d *delivery) observe(ctx context.Context) error {
	view, err := d.standby.observe(ctx)
	if err != nil {
		return err
	}
	if view.promoted {
		return errors.New("the standby was promoted during the handover, and may lack commits")
	}
	if view.Flushed != d.view.Flushed || view.Replayed != d.view.Replayed {
		d.progressed = time.Now()
	}
	d.view = view
	return nil
}

func (d *delivery) needsPlan() bool {
	source, feeder := d.plan.Source, d.plan.Feeder
	switch {
	case !d.hasPlan:
		return true
	case source == nil:
		return false
	case feeder != source:
		return d.view.Resumes() >= min(source.Oldest, d.view.Layout.SegmentStart(feeder.Confirmed))
	}
	return d.view.Reached(source) || d.view.MissedFork(source)
}

func (d *delivery) makePlan(ctx context.Context) error {
	// Among equals, prefer the proxy that needs no change of settings.
	first := slices.IndexFunc(d.active, func(p *proxy) bool {
		return p == d.link.proxy || (d.link.proxy == nil && d.streamsFrom(ctx, d.view, p))
	})
	if first > 0 {
		d.active[0], d.active[first] = d.active[first], d.active[0]
	}
	if slices.Contains(d.active, d.stalled) {
		d.active = append(d.without(d.stalled), d.stalled)
	}
	d.hasPlan = false
	made, err := plan.Make(ctx, d.view.Heir, planned(d.active), d.need)
	if err != nil {
		return err
	}
	if (made.Risk != nil || made.Gap) && !d.calledBack && d.callBack() {
		d.calledBack = true
		return d.makePlan(ctx)
	}
	if err := d.risk(made.Risk); err != nil {
		return err
	}
	for _, p := range planned(d.active) {
		isNews := d.plan.Counted == nil || slices.Contains(d.plan.Counted, p)
		if isNews && !slices.Contains(made.Counted, p) {
			d.say("going on without %s: the WAL that only it holds never had a quorum", p.Host)
		}
	}
	d.plan = made
	d.hasPlan = true
	return nil
}

// feed has the standby stream from the plan's feeder, and releases the held tail if that is due.
func (d *delivery) feed(ctx context.Context) (obstacle string, err error) {
	from := d.find(d.plan.Feeder)
	obstacle = fmt.Sprintf("the standby has flushed timeline %d up to %s, and %s holds timeline %d from %s to %s",
		d.view.History.Timeline, d.view.Flushed, from.host, from.History.Timeline, from.Oldest, from.Received)
	if err := from.recheck(ctx, d.promise); err != nil {
		return "", err
	}
	needsTail := d.plan.Feeder == d.plan.Source && from.Received > from.Confirmed
	if err := d.attach(ctx, from, needsTail); err != nil {
		return "", err
	}
	switch {
	case d.link.proxy == nil:
		return fmt.Sprintf("%s; it cannot be pointed there, because %v", obstacle, d.cannotPoint), nil
	case time.Since(d.progressed) > stallLimit && d.canSpare(from) && !d.calledBack:
		return "", &proxyError{proxy: from, cause: fmt.Errorf("the standby gets nothing from %s", from.host)}
	case d.view.receiver.name != d.link.name && d.view.paused:
		return "", errPaused
	case time.Since(d.progressed) > stallLimit && d.stalled != from: // it still counts, but another may feed
		d.stalled = from
		d.hasPlan = false
		return d.feed(ctx)
	case d.view.receiver.name != d.link.name:
		return obstacle + "; the standby has not connected to that proxy: " +
			"its log says why, unless it is still replaying", nil
	case needsTail:
		return obstacle, d.release(ctx, from)
	}
	return obstacle, nil
}

// attach has the standby stream from a proxy. The held tail goes to a name that
// is used this once, so that no other client can ever get it, unless the
// standby cannot connect anew.
func (d *delivery) attach(ctx context.Context, to *proxy, needsTail bool) error {
	mustStay := d.cannotPoint != nil || d.view.paused
	mayStay := mustStay || !needsTail
	isPointed := d.link.own == receiver{}
	if d.link.proxy == to && (isPointed || mayStay && d.link.own == d.view.receiver) {
		return nil
	}
	d.endGrant(ctx)
	d.link = link{}
	d.progressed = time.Now()
	// To cross to another timeline it must replay, which its own settings may delay.
	sameTimeline := d.view.History.Timeline == to.History.Timeline
	if mayStay && (sameTimeline || mustStay) && d.streamsFrom(ctx, d.view, to) {
		count, err := to.clientsNamed(ctx, d.view.receiver.name)
		if err != nil {
			return err
		}
		if count == 1 || !needsTail {
			d.link = link{proxy: to, name: d.view.receiver.name, own: d.view.receiver}
			return nil
		}
	}
	if d.view.paused {
		return errPaused
	}
	if d.cannotPoint != nil { // it may yet get the WAL from its own upstream
		return nil
	}
	name := "walproxy_handover_" + oneTimeWord()
	if err := d.standby.pointAt(ctx, to, name); err != nil {
		return err
	}
	d.link = link{proxy: to, name: name}
	d.say("pointed the standby at %s", to.host)
	return nil
}

// release plans once more first. Until the standby had connected to the proxy it
// could still get WAL from elsewhere, over which a stale tail must not be written.
func (d *delivery) release(ctx context.Context, source *proxy) error {
	if !d.link.checked {
		if err := d.makePlan(ctx); err != nil || d.plan.Source != &source.Proxy || d.plan.Feeder != d.plan.Source {
			return err
		}
		d.link.checked = true
		d.say("releasing the WAL of %s to %q", source.host, d.link.name)
	}
	// Repeated, because a proxy that restarts forgets to whom it released.
	_, err := source.run(ctx, "RELEASE", d.link.name, source.Received)
	return err
}

// endGrant takes the held tail back from the standby's own name, which another client may use later.
func (d *delivery) endGrant(ctx context.Context) {
	if !d.link.checked || d.link.own == (receiver{}) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, firstPatience)
	defer cancel()
	if _, err := d.link.proxy.run(ctx, "REVOKE"); err != nil {
		d.say("warning: until the promotion, any client named %q can get the held tail: %v", d.link.name, err)
	}
}

// awaitReplay waits for a sign that the standby can replay what it has flushed.
// One that replayed a tail which the primary lost goes on flushing the primary's
// WAL, but is stuck at that tail's end, and a promotion would fork there.
func (d *delivery) awaitReplay(ctx context.Context) (obstacle string, err error) {
	view := d.view
	d.replayedWhenFlushed = cmp.Or(d.replayedWhenFlushed, view.Replayed)
	if view.Replayed > d.replayedWhenFlushed || view.paused || view.delayed {
		return "", nil
	}
	for _, p := range d.plan.Counted {
		behind, err := view.Unreplayed(ctx, p)
		if err != nil {
			return "", err
		}
		if behind {
			return fmt.Sprintf("the standby has flushed WAL up to %s, but its replay is stuck at %s; "+
				"if its log complains of an invalid record there, it must be rebuilt", view.Flushed, view.Replayed), nil
		}
	}
	return "", nil
}
