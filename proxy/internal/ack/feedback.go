package ack

import (
	"context"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/slots"
)

const (
	// repeatInterval repeats the feedback, as a standby does.
	repeatInterval = 10 * time.Second
	// advanceInterval batches xmins that advance, which every report of a standby may do.
	advanceInterval = 200 * time.Millisecond
	// restPerVisit spaces out looks at the xmins, each of which visits every slot and client. A crowd
	// whose reports each ask for a look thus shares them. It is some fifty times a visit's cost.
	restPerVisit = 2 * time.Microsecond
)

// XminSource is a part that keeps rows from vacuum: the slots, or the clients that have none.
type XminSource interface {
	EachXmins(visit func(xmins slots.Xmins, name string))
	OnXminsChange(func())
}

// Feedback passes the oldest xmins of any client or slot to the upstream.
type Feedback struct {
	acker          *Acker
	slots, clients XminSource
	changed        event.Signal

	mu     sync.Mutex
	oldest status.Feedback
}

// NewFeedback returns a Feedback that writes to the acker's connection.
func NewFeedback(acker *Acker, slots, clients XminSource) *Feedback {
	f := &Feedback{acker: acker, slots: slots, clients: clients, changed: event.NewSignal()}
	acker.attached.Listen(f.changed.Wake)
	slots.OnXminsChange(f.changed.Wake)
	clients.OnXminsChange(f.changed.Wake)
	return f
}

// Run sends feedback until ctx ends.
func (f *Feedback) Run(ctx context.Context) {
	all, _ := f.gather()
	told := toldXmins{eras: erasOf(all)}
	var current *link
	var repeatAt time.Time
	for {
		all, visited := f.gather()
		eras := erasOf(all)
		now := time.Now()
		if latest := f.acker.currentLink(); latest != current {
			current = latest
			repeatAt = now
			told.reconnected()
		}
		if current != nil && (!told.is(eras) || !now.Before(repeatAt)) {
			repeatAt = now.Add(repeatInterval)
			f.send(current, told.feedbackSteps(eras))
		}
		rest := min(restPerVisit*time.Duration(visited), advanceInterval).Truncate(time.Millisecond) // none for a few
		backoff.Sleep(ctx, rest)
		select {
		case <-ctx.Done():
			return
		case <-f.changed:
		case <-time.After(advanceInterval - rest):
		}
	}
}

func (f *Feedback) send(to *link, steps []slots.Xmins) {
	if to.IsProxy { // it takes each message at its word, and sees to the primary itself
		oldest := f.Status()
		steps = []slots.Xmins{{Xmin: oldest.Xmin, CatalogXmin: oldest.CatalogXmin}}
	}
	var frames []byte // one write, so that a cleared xmin is back in microseconds
	for _, step := range steps {
		frames = protocol.Feedback{Time: time.Now(), Xmin: step.Xmin, CatalogXmin: step.CatalogXmin}.Append(frames)
	}
	f.acker.sendOn(to, frames)
}

// gather returns everyone's xmins and how many slots and clients it visited. It publishes the oldest.
func (f *Feedback) gather() (all []slots.Xmins, visited int) {
	var oldest status.Feedback
	add := func(kind string) func(slots.Xmins, string) {
		return func(x slots.Xmins, name string) {
			visited++
			if x != (slots.Xmins{}) {
				all = append(all, x)
			}
			if slots.Older(x.Xmin, oldest.Xmin) {
				oldest.Xmin = x.Xmin
				oldest.XminHolder = kind + " " + name
			}
			if slots.Older(x.CatalogXmin, oldest.CatalogXmin) {
				oldest.CatalogXmin = x.CatalogXmin
				oldest.CatalogXminHolder = kind + " " + name
			}
		}
	}
	f.slots.EachXmins(add("slot"))
	f.clients.EachXmins(add("client"))
	f.mu.Lock()
	defer f.mu.Unlock()
	f.oldest = oldest
	return all, visited
}

// Status says what the upstream is asked to keep, and for whom.
func (f *Feedback) Status() status.Feedback {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.oldest
}
