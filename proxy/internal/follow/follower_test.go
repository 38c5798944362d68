package follow

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/ack"
	"github.com/walproxy/walproxy/proxy/internal/archiving"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
	"github.com/walproxy/walproxy/proxy/internal/session"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

// source is another proxy's lower half, fed by the test, which stands for a primary.
type source struct {
	*fixture.Fixture
	session.Upstream
	clients *fanout.Clients
	address connstring.Conninfo
}

func (*source) Ready() error          { return nil }
func (*source) Outage() time.Duration { return 0 }

func newSource(t *testing.T) *source {
	s := &source{Fixture: fixture.New(t)}
	s.clients = fanout.New(s.Settings, s.Store, archiving.New(s.Settings, s.Store, s.Logger))
	handler := &session.Handler{
		Settings: s.Settings,
		Store:    s.Store,
		Slots:    slots.New(s.Settings, s.Store),
		Clients:  s.clients,
		Upstream: s,
		Logger:   s.Logger,
	}
	s.StartLog()
	s.Go(s.clients.Run)
	s.address = s.Listen(func(ctx context.Context, conn *pgserver.Conn) error {
		return handler.Serve(ctx, conn, pgserver.Physical)
	})
	return s
}

func (s *source) awaitAcknowledgement(end wal.LSN) {
	s.Until("the acknowledgement of "+end.String(), func() bool {
		return slices.ContainsFunc(s.clients.All(), func(c *fanout.Client) bool {
			return c.Status().Flush == status.LSN(end)
		})
	})
}

func startFollower(t *testing.T, from *source, moreKeys string) *Follower {
	f := fixture.New(t, fmt.Sprintf("upstream: {conninfo: '%s', %s}", from.address, moreKeys))
	acker := ack.New(f.Settings, f.Store, fanout.New(f.Settings, f.Store, nil), f.Logger)
	follower := New(f.Settings, f.Store, slots.New(f.Settings, f.Store), acker, nil, f.Logger)
	if follower.Ready() == nil || follower.Outage() == 0 {
		t.Error("a follower that has reached nobody is ready")
	}
	f.RunStore()
	f.Go(follower.Run)
	return follower
}

func TestItCreatesItsLogAndAcknowledges(t *testing.T) {
	primary := newSource(t)
	follower := startFollower(t, primary, "")
	primary.awaitAcknowledgement(primary.Commit())
	if got := follower.Status(); got.State != status.Streaming || follower.Ready() != nil || follower.Outage() != 0 {
		t.Errorf("its status is %+v", got)
	}
}

func TestAForkThatLosesCommitsHaltsItUntilTheLossIsAccepted(t *testing.T) {
	primary := newSource(t)
	follower := startFollower(t, primary, "on_lost_commits: halt")
	fork := primary.Commit()
	primary.Commit()
	primary.awaitAcknowledgement(primary.Commit())
	primary.Fork(fork)
	primary.Until("the halt", func() bool { return follower.Status().State == status.Halted })

	log, err := follower.store.Log()
	primary.Must(err)
	accepted, err := follower.AcceptLosses(log)
	if err != nil || len(accepted) != 1 || accepted[0].Commits != 2 || accepted[0].From != fork {
		t.Errorf("accepted %+v, %v", accepted, err)
	}
	primary.awaitAcknowledgement(primary.Write(1000))
	if got := follower.store.Lineage().History.Timeline; got != 2 || follower.Halted() != nil {
		t.Errorf("it is on timeline %d; halted: %v", got, follower.Halted())
	}
}

func TestAFenceLastsUntilANewerTimelineAppears(t *testing.T) {
	primary := newSource(t)
	follower := startFollower(t, primary, "")
	fork := primary.Commit()
	primary.awaitAcknowledgement(fork)
	log, err := follower.store.Log()
	primary.Must(err)
	primary.Must(follower.WhilePaused(func(Paused) error { return log.Fence(1, 0) }))
	primary.Until("the end of its connection", func() bool { return len(primary.clients.All()) == 0 })
	if got := follower.Status().State; got != status.Fenced {
		t.Errorf("its state is %s", got)
	}
	primary.Fork(fork)
	primary.awaitAcknowledgement(primary.Commit())
}
