package ack

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

// fakeClients stands for the fan-out, and for the slots.
type fakeClients struct {
	standbys                    []quorum.Standby
	xmin                        atomic.Uint64
	asked                       int
	stored                      atomic.Uint64
	quorumChanged, xminsChanged event.Event
}

func (c *fakeClients) Candidates(to []quorum.Standby) []quorum.Standby {
	return append(to, c.standbys...)
}

func (c *fakeClients) Reached(rule *quorum.Rule) (write, flush, apply wal.LSN, met bool) {
	return rule.Reached(c.standbys)
}

func (c *fakeClients) HasFarQuorum() bool             { return false }
func (c *fakeClients) AskCandidates()                 { c.asked++ }
func (c *fakeClients) OnQuorumChange(listener func()) { c.quorumChanged.Listen(listener) }
func (c *fakeClients) OnXminsChange(listener func())  { c.xminsChanged.Listen(listener) }

func (c *fakeClients) AskLacking(end wal.LSN) []string {
	if wal.LSN(c.stored.Load()) < end {
		return []string{"a"}
	}
	return nil
}

func (c *fakeClients) EachXmins(visit func(slots.Xmins, string)) {
	visit(slots.Xmins{Xmin: c.xmin.Load()}, "a")
}

func (c *fakeClients) report(flush wal.LSN) {
	c.standbys = []quorum.Standby{{Name: "a", Write: flush, Flush: flush}}
	c.quorumChanged.Fire()
}

// fakePrimary notes what it is told.
type fakePrimary struct {
	confirmed, safe wal.LSN

	mu      sync.Mutex
	flushes []wal.LSN
	xmins   []uint64
}

func (p *fakePrimary) upstream() Upstream {
	return Upstream{
		Send:       p.take,
		Positions:  func() (wal.LSN, wal.LSN, wal.LSN) { return p.confirmed, p.safe, p.safe },
		Shutdown:   func() wal.LSN { return 0 },
		IsLearning: func() bool { return false },
	}
}

func (p *fakePrimary) take(frames []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(frames) > 0 {
		end := 1 + binary.BigEndian.Uint32(frames[1:])
		payload := frames[5:end]
		frames = frames[end:]
		var status protocol.Status
		var feedback protocol.Feedback
		if payload[0] == protocol.KindStatus && status.Decode(payload) == nil {
			p.flushes = append(p.flushes, status.Flush)
		} else if feedback.Decode(payload) == nil {
			p.xmins = append(p.xmins, feedback.Xmin)
		}
	}
	return nil
}

func requireTold[Value comparable](t *testing.T, p *fakePrimary, told *[]Value, want ...Value) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Equal(*told, want) {
		t.Errorf("the primary was told %v, want %v", *told, want)
	}
	*told = nil
}

func TestOnlyNewsIsSentAndNothingBeyondWhatIsSafe(t *testing.T) {
	f, clients, primary := fixture.New(t), new(fakeClients), &fakePrimary{confirmed: 100}
	acker := New(f.Settings, f.Store, clients, f.Logger)
	acker.Attach(primary.upstream())
	acker.sendNews()
	acker.Answer()
	requireTold(t, primary, &primary.flushes, 0)
	if clients.asked != 1 {
		t.Error("the primary's question was not passed on")
	}

	primary.safe = 80
	acker.sendNews()
	acker.sendNews()
	acker.Report(false)
	requireTold(t, primary, &primary.flushes, 80, 80)

	primary.safe = 100
	acker.Detach()
	acker.Report(false)
	requireTold(t, primary, &primary.flushes)
	if got := acker.Acknowledged(); got != 80 {
		t.Errorf("shows %d as acknowledged", got)
	}
}

func TestAQuorumsPositionNeverGoesBackOnOneConnection(t *testing.T) {
	f, clients := fixture.New(t, "synchronous_standby_names: a"), new(fakeClients)
	primary := &fakePrimary{confirmed: 100, safe: 100}
	acker := New(f.Settings, f.Store, clients, f.Logger)
	acker.Attach(primary.upstream())
	acker.sendNews()
	clients.report(70)
	clients.report(50)
	requireTold(t, primary, &primary.flushes, 0, 70)

	acker.Attach(primary.upstream())
	acker.sendNews()
	requireTold(t, primary, &primary.flushes, 50)
}

func TestTheLogsProgressIsAcknowledgedAndAForkCutsItBack(t *testing.T) {
	f := fixture.New(t)
	acker := New(f.Settings, f.Store, new(fakeClients), f.Logger)
	f.StartLog()
	upstream := new(fakePrimary).upstream()
	upstream.Positions = f.Feed.Reportable
	acker.Attach(upstream)
	fork, confirmed := f.Commit(), f.Commit()
	f.CommitEarly()
	f.Until("the acknowledgement", func() bool { return acker.Acknowledged() == confirmed })
	acker.Detach()
	f.Fork(fork)
	if got := acker.Acknowledged(); got != fork {
		t.Errorf("after a fork at %s, %s shows as acknowledged", fork, got)
	}
}

func TestFeedbackIsSentWhenItIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, clients, primary := fixture.New(t), new(fakeClients), new(fakePrimary)
		acker := New(f.Settings, f.Store, clients, f.Logger)
		feedback := NewFeedback(acker, new(fakeClients), clients)
		clients.xmin.Store(500)
		f.Go(feedback.Run)
		after := func(d time.Duration, want ...uint64) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			requireTold(t, primary, &primary.xmins, want...)
		}
		after(0)
		acker.Attach(primary.upstream())
		after(0, 500)

		clients.xmin.Store(600)
		after(advanceInterval, 600)
		after(repeatInterval, 600)

		clients.xmin.Store(400)
		clients.xminsChanged.Fire()
		after(0, 0, 400) // a primary ignores an older xmin unless it is cleared first
		if holder := feedback.Status().XminHolder; holder != "client a" {
			t.Errorf("it is kept for %q", holder)
		}
	})
}
