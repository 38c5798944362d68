package handover

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

const pollInterval = 20 * time.Millisecond

// delivery brings the WAL of fenced proxies to the standby, one step at a time.
type delivery struct {
	*handover
	fenced []*proxy
	// source is nil if, once chosen, the standby lacks nothing.
	source *proxy
	chosen bool
	// name is the standby's application_name at the source.
	name string
	// own is the standby's walreceiver if that streams from the source of its own accord.
	own receiver
	// checked is set once the standby can get WAL from the source alone, and what it has agrees with that.
	checked bool
	// replayedWhenFlushed is where replay stood when the standby first had everything.
	replayedWhenFlushed wal.LSN
	// obstacle is why the last step got no further, for a timeout to report.
	obstacle string
}

// deliver returns the standby's state once it lacks nothing.
func (h *handover) deliver(ctx context.Context, fenced []*proxy) (standbyView, error) {
	d := &delivery{handover: h, fenced: slices.Clone(fenced)}
	for {
		view, err := h.standby.observe(ctx)
		var done bool
		if err == nil {
			done, err = d.step(ctx, view)
		}
		if err == nil && !done && !backoff.Sleep(ctx, pollInterval) {
			err = ctx.Err()
		}
		if err != nil && ctx.Err() != nil && d.obstacle != "" {
			err = errors.New(d.obstacle)
		}
		if err != nil || done {
			return view, err
		}
	}
}

func (d *delivery) step(ctx context.Context, view standbyView) (done bool, err error) {
	if view.promoted {
		return false, errors.New("the standby was promoted during the handover, and may lack commits")
	}
	if !d.chosen || (d.source != nil && view.missedFork(&d.source.holding) != nil) {
		if err := d.choose(ctx, view); err != nil {
			return false, err
		}
	}
	if d.source == nil || view.reached(&d.source.holding) {
		return d.replays(ctx, view)
	}
	d.obstacle = fmt.Sprintf("the standby has flushed timeline %d up to %s, and %s holds timeline %d from %s to %s",
		view.history.Timeline, view.flushed,
		d.source.host, d.source.history.Timeline, d.source.oldest, d.source.received)
	if d.name == "" || (d.own != receiver{} && d.own != view.receiver) {
		if err := d.attach(ctx, view); err != nil {
			return false, err
		}
	}
	if view.paused && d.own == (receiver{}) && !d.checked {
		return false, errPaused
	}
	if !d.checked {
		return false, d.check(ctx)
	}
	// Repeated, because a proxy that restarts forgets to whom it released.
	_, err = d.source.run(ctx, "RELEASE", d.name, d.source.received)
	return false, d.unlessPassing(err)
}

// replays waits for a sign that the standby can replay what it has flushed. One
// that replayed a tail which the primary lost goes on flushing the primary's
// WAL, but is stuck at that tail's end, and a promotion would fork there.
func (d *delivery) replays(ctx context.Context, view standbyView) (bool, error) {
	d.replayedWhenFlushed = cmp.Or(d.replayedWhenFlushed, view.replayed)
	if view.replayed > d.replayedWhenFlushed || view.paused || view.heldBack {
		return true, nil
	}
	witnesses := d.fenced
	if d.source != nil {
		witnesses = []*proxy{d.source}
	}
	for _, p := range witnesses {
		if behind, err := d.planner(view).unreplayed(ctx, &p.holding); behind || err != nil {
			d.obstacle = fmt.Sprintf("the standby has flushed WAL up to %s, but its replay is stuck at %s; "+
				"if its log complains of an invalid record there, it must be rebuilt", view.flushed, view.replayed)
			return false, err
		}
	}
	return true, nil
}

var errPaused = errors.New("the standby's replay is paused, which keeps it from connecting to the proxy: " +
	"run pg_wal_replay_resume() on it")

// unlessPassing lets the delivery outlast a proxy's restart, but not its refusal.
func (d *delivery) unlessPassing(err error) error {
	if err == nil || pgclient.HasCode(err, pgerrcode.ObjectNotInPrerequisiteState) {
		return err
	}
	d.obstacle += "; " + err.Error()
	return nil
}

func (d *delivery) choose(ctx context.Context, view standbyView) error {
	// Among equals, prefer the proxy that needs no change of settings.
	first := slices.IndexFunc(d.fenced, func(p *proxy) bool {
		return p == d.source || (d.source == nil && d.streamsFrom(ctx, view, p))
	})
	if first > 0 {
		d.fenced[0], d.fenced[first] = d.fenced[first], d.fenced[0]
	}
	all := holdings(d.fenced)
	chosen, err := d.planner(view).source(ctx, all)
	if err != nil {
		return err
	}
	var source *proxy
	if chosen != nil {
		source = d.fenced[slices.Index(all, chosen)]
	}
	d.chosen = true
	if source != d.source {
		d.source = source
		d.name = ""
		d.own = receiver{}
		d.checked = false
	}
	return nil
}

// attach finds or makes a name under which this standby, and no other, streams from the source.
func (d *delivery) attach(ctx context.Context, view standbyView) error {
	d.name = view.receiver.name
	d.own = view.receiver
	d.checked = false
	// To cross to another timeline it must replay, which its own settings may delay.
	if view.history.Timeline == d.source.history.Timeline && d.streamsFrom(ctx, view, d.source) {
		if count, err := d.source.clientsNamed(ctx, d.name); err == nil && count == 1 {
			return nil
		}
	}
	if view.paused {
		return errPaused
	}
	d.name = "walproxy_handover_" + strings.ToLower(rand.Text()[:10])
	d.own = receiver{}
	if err := d.standby.pointAt(ctx, d.source, d.name); err != nil {
		return err
	}
	d.say("pointed the standby at %s", d.source.host)
	return nil
}

// check chooses again once the standby streams from the source. Until then it
// could still get WAL from elsewhere, over which a stale tail must not be written.
func (d *delivery) check(ctx context.Context) error {
	count, err := d.source.clientsNamed(ctx, d.name)
	if count == 0 {
		d.obstacle += "; the standby has not connected to that proxy: its log says why, unless it is still replaying"
		return d.unlessPassing(err)
	}
	view, err := d.standby.observe(ctx)
	if err != nil {
		return err
	}
	source := d.source
	if err := d.choose(ctx, view); err != nil {
		return err
	}
	d.checked = d.source == source
	if d.checked {
		d.say("releasing the WAL of %s to %q", source.host, d.name)
	}
	return nil
}

// streamsFrom goes by addresses, and says no when in doubt.
func (h *handover) streamsFrom(ctx context.Context, view standbyView, p *proxy) bool {
	sender := view.receiver
	switch {
	case sender.port != strconv.Itoa(int(p.host.Port)):
		return false
	case isLocal(sender.host): // which means the standby's host, and perhaps not ours
		return isLocal(h.standby.host.Name) && sameHost(ctx, sender.host, p.host.Name)
	}
	return sameHost(ctx, sender.host, p.host.Name)
}

func isLocal(host string) bool {
	return host == "localhost" || strings.HasPrefix(host, "/") || net.ParseIP(host).IsLoopback()
}

func sameHost(ctx context.Context, a, b string) bool {
	if a == b {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	as, _ := net.DefaultResolver.LookupHost(ctx, a) // no addresses are no match
	bs, _ := net.DefaultResolver.LookupHost(ctx, b)
	return slices.ContainsFunc(as, func(address string) bool { return slices.Contains(bs, address) })
}
