package groupsim

// This file stands in for package handover. Each step is at most one command
// that changes anything, so all else can happen between any two.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/handover/plan"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/wal"
)

// handover is one `walproxy handover`, which runs on its standby's machine.
type handover struct {
	world   *world
	standby *server
	// next is the step to take. It is nil once the standby may be promoted.
	next func() error

	need     plan.Need
	timeline uint32
	promise  ballot.Ballot
	// earlier is the ballot that the standby had.
	earlier ballot.Ballot
	// pending are the proxies that a step has yet to ask, and active those that it has left.
	pending, active []*plan.Proxy
	// readyOn is the standby's timeline when it lacked nothing.
	readyOn uint32
	// sealing is set once the ballot is on the standby.
	sealing bool
	refusal error
}

func (h *handover) String() string {
	text := fmt.Sprintf("to %s, ballot %s, with", h.standby.name, short(h.promise))
	for _, p := range h.active {
		text += " " + p.Name
	}
	if h.refusal != nil {
		text += ": " + h.refusal.Error()
	}
	return text
}

// silentProxy is a command that got no answer.
type silentProxy struct{ name string }

func (s silentProxy) Error() string { return s.name + " has not answered" }

var errTooFew = errors.New("too few proxies")

func (s *server) beginHandover() *handover {
	h := &handover{world: s.world, standby: s, earlier: s.ballot}
	h.next = h.preflight
	s.handover = h
	return h
}

func (h *handover) isReady() bool { return h.next == nil }

func (h *handover) step() {
	h.refusal = h.next()
	if h.refusal != nil {
		h.standby.ballot = h.earlier
		h.standby.handover = nil
		h.world.event("handover fails", h)
	}
}

func (h *handover) heir() plan.Heir {
	s := h.standby
	return plan.Heir{
		Layout:      layout,
		History:     s.history,
		Flushed:     s.flushed,
		Replayed:    s.flushed,
		Digest:      s.digest,
		Ballot:      s.ballot,
		TakesBallot: true,
	}
}

func (h *handover) proxyOf(planned *plan.Proxy) *proxy { return h.world.proxies[planned.Name[0]-'P'] }

// planned is a proxy's report of now, and the way to whatever WAL it has when a plan asks.
func (h *handover) planned(p *proxy) *plan.Proxy {
	digest := func(ctx context.Context, r wal.Range) (string, error) {
		if !p.answers(h.standby.machine) {
			return "", silentProxy{p.name}
		}
		return p.log.digest(ctx, r)
	}
	witness := func(ctx context.Context, before wal.LSN) (wal.Range, error) {
		if !p.answers(h.standby.machine) {
			return wal.Range{}, silentProxy{p.name}
		}
		return p.log.witness(ctx, before)
	}
	return &plan.Proxy{
		Host:      p.name,
		Report:    p.report(),
		WAL:       lineage.WAL{Layout: layout, Digest: digest, Witness: witness},
		HasRecord: func(_ context.Context, r wal.Range) (bool, error) { return r.From < r.To, nil },
	}
}

func (h *handover) preflight() error {
	for _, i := range h.world.random.Perm(groupSize) {
		if p := h.world.proxies[i]; p.answers(h.standby.machine) {
			h.pending = append(h.pending, h.planned(p))
		}
	}
	need, err := plan.Demand{Rule: anyTwo, HeirName: h.standby.name, Named: groupSize}.Derive(h.pending)
	if err != nil {
		return err
	}
	h.need = need
	if !need.MetBy(h.pending) {
		return errTooFew
	}
	risk, err := plan.Check(background, h.heir(), h.pending, need)
	if risk != nil || err != nil {
		return errors.Join(risk, err)
	}
	// The clock stands still, since safety must not rest on it.
	h.timeline, h.promise = plan.NextFence(h.heir(), h.pending, time.Time{}, h.world.random.Uint32())
	h.next = h.fence
	h.world.event("handover passes its preflight", h)
	return nil
}

// gather asks one pending proxy. After the last it goes on to another step, if enough have agreed.
func (h *handover) gather(ask func(*plan.Proxy) (*plan.Proxy, error), then func() error) error {
	if agreed, err := ask(h.pending[0]); err == nil {
		h.active = append(h.active, agreed)
	}
	h.pending = h.pending[1:]
	if len(h.pending) > 0 {
		return nil
	}
	if !h.need.MetBy(h.active) {
		return errTooFew
	}
	h.next = then
	return nil
}

func (h *handover) fence() error {
	return h.gather(func(reached *plan.Proxy) (*plan.Proxy, error) {
		p := h.proxyOf(reached)
		if !p.answers(h.standby.machine) {
			return nil, silentProxy{p.name}
		}
		err := p.fence(h.timeline, h.promise)
		return h.planned(p), err
	}, h.deliver)
}

func (h *handover) deliver() error {
	made, err := plan.Make(background, h.heir(), h.active, h.need)
	var silent silentProxy
	switch {
	case errors.As(err, &silent):
		return h.goOnWithout(silent.name)
	case err != nil || made.Risk != nil:
		return errors.Join(err, made.Risk)
	case made.Source != nil:
		return h.feed(made)
	}
	if len(made.Counted) < len(h.active) {
		h.world.event("plan leaves out a conflicting proxy", h)
	}
	h.pending = made.Counted
	h.readyOn = h.standby.history.Timeline
	h.next = h.showBallot
	return nil
}

func (h *handover) feed(made plan.Plan) error {
	if err := h.recheck(made.Feeder); err != nil {
		return h.goOnWithout(made.Feeder.Name)
	}
	p := h.proxyOf(made.Feeder)
	switch {
	case made.Gap:
		h.world.event("standby needs the archive", h)
	case made.Feeder.Oldest > h.heir().Resumes():
		h.world.fail("the feeder %s lacks the next WAL of %s", p.name, h.standby.name)
	case made.Feeder != made.Source:
		h.world.event("standby is fed by a second proxy", h)
	}
	end := p.log.confirmed
	if made.Feeder == made.Source && p.log.end() > end {
		end = p.log.end()
		p.log.released = end
		h.world.event("held tail is released", p)
	}
	if !h.standby.streamFrom(p, end) { // and so it stalls
		return h.goOnWithout(p.name)
	}
	return nil
}

func (h *handover) goOnWithout(name string) error {
	h.active = slices.DeleteFunc(h.active, func(p *plan.Proxy) bool { return p.Name == name })
	if !h.need.MetBy(h.active) {
		return errTooFew
	}
	h.world.event("handover drops a proxy", h)
	return nil
}

func (h *handover) recheck(fenced *plan.Proxy) error {
	p := h.proxyOf(fenced)
	if !p.answers(h.standby.machine) {
		return silentProxy{p.name}
	}
	err := fenced.Recheck(p.report(), h.promise)
	if err != nil {
		h.world.event("proxy fails the recheck", p)
	}
	return err
}

func (h *handover) showBallot() error {
	h.standby.ballot = plan.Seal(h.promise, h.standby.history, h.pending)
	h.sealing = true
	h.active = nil
	h.next = h.seal
	h.world.event("ballot is put on the standby", h.standby)
	return nil
}

func (h *handover) seal() error {
	err := h.gather(func(p *plan.Proxy) (*plan.Proxy, error) { return p, h.recheck(p) }, nil)
	if h.isReady() {
		h.world.event("handover succeeds", h)
	}
	return err
}

// countsOn reports that a proxy has passed the last recheck, so the handover will not notice what it does next.
func (h *handover) countsOn(p *proxy) bool {
	return h.sealing && slices.ContainsFunc(h.active, func(counted *plan.Proxy) bool { return counted.Name == p.name })
}
