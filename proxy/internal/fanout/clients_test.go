package fanout

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/archiving"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

type bench struct {
	*fixture.Fixture
	*Clients
	t                           *testing.T
	address                     connstring.Conninfo
	quorumChanges, xminsChanges atomic.Int64
}

// newBench serves START_REPLICATION and nothing else.
func newBench(t *testing.T, lines ...string) *bench {
	b := &bench{Fixture: fixture.New(t, lines...), t: t}
	b.Clients = New(b.Settings, b.Store, archiving.New(b.Settings, b.Store, b.Logger))
	b.OnQuorumChange(func() { b.quorumChanges.Add(1) })
	b.OnXminsChange(func() { b.xminsChanges.Add(1) })
	b.StartLog()
	b.Go(b.Run)
	b.address = b.Listen(func(ctx context.Context, conn *pgserver.Conn) error {
		if err := conn.Ready(map[string]string{protocol.ParamRole: "proxy"}); err != nil {
			return err
		}
		return conn.ServeQueries(ctx, func(ctx context.Context, _ string) error {
			return b.Serve(ctx, Request{Conn: conn, Logger: b.Logger, Log: b.Log, Timeline: 1, Start: fixture.Start})
		})
	})
	return b
}

type standby struct {
	*pgclient.Stream
	bench    *bench
	received []byte
}

// standby returns one that has caught up.
func (b *bench) standby(name string) *standby {
	stream, err := b.Dial(b.address, name).Start(b.t.Context(), "", fixture.Start, 1)
	b.Must(err)
	b.t.Cleanup(stream.Close)
	s := &standby{Stream: stream, bench: b}
	s.receiveUpTo(b.Log.State().Confirmed)
	return s
}

func (s *standby) end() wal.LSN { return fixture.Start + wal.LSN(len(s.received)) }

// receive takes one message, and reports whether it was a keepalive.
func (s *standby) receive() (isKeepalive bool, err error) {
	err = s.Receive(func(payload []byte) error {
		isKeepalive = payload[0] == protocol.KindKeepalive
		if isKeepalive {
			return nil
		}
		var m protocol.WAL
		err := m.Decode(payload)
		s.received = append(s.received, m.Data...)
		return err
	})
	return isKeepalive, err
}

func (s *standby) receiveUpTo(end wal.LSN) {
	for s.end() < end {
		_, err := s.receive()
		s.bench.Must(err)
	}
	if !bytes.Equal(s.received, s.bench.WAL.Range(fixture.Start, end)) {
		s.bench.t.Fatalf("got other bytes than the log's up to %s", end)
	}
}

// report returns once the proxy has taken it and has answered.
func (s *standby) report(flush wal.LSN) {
	s.bench.Must(s.Send(protocol.Status{Write: flush, Flush: flush, WantReply: true}.Append(nil)))
	for answered := false; !answered; {
		var err error
		answered, err = s.receive()
		s.bench.Must(err)
	}
}

func TestEveryClientGetsTheConfirmedBytesAndNoMore(t *testing.T) {
	b := newBench(t, "synchronous_standby_names: listed")
	standbys := []*standby{b.standby("listed"), b.standby("other")}
	// Pushed, lent, and more than the ring has.
	for _, size := range []int{100, 2 * smallStep, 3 << 20, 100} {
		confirmed := b.Write(size)
		b.CommitEarly()
		for _, s := range standbys {
			s.receiveUpTo(confirmed)
			s.report(confirmed)
			if s.end() != confirmed {
				t.Fatalf("a standby has WAL up to %s, and %s is confirmed", s.end(), confirmed)
			}
		}
	}
}

func TestAQuorumCountsOnlyWhatWasSentAndReported(t *testing.T) {
	b := newBench(t, "synchronous_standby_names: a")
	a, other := b.standby("a"), b.standby("other")
	sent := a.end()
	other.report(sent)
	a.report(sent + 1)
	if got := b.counted(); len(got) != 0 {
		t.Errorf("counted %+v", got)
	}

	changes := b.quorumChanges.Load()
	a.report(sent)
	want := []quorum.Standby{{Name: "a", Write: sent, Flush: sent}}
	if got := b.counted(); !slices.Equal(got, want) || b.quorumChanges.Load() == changes {
		t.Errorf("counted %+v, or did not announce it", got)
	}

	changes = b.quorumChanges.Load()
	b.Reload("synchronous_standby_names: other")
	if got := b.counted(); len(got) != 1 || got[0].Name != "other" || b.quorumChanges.Load() == changes {
		t.Errorf("after a reload, counted %+v, or did not announce it", got)
	}

	changes = b.quorumChanges.Load()
	other.Close()
	b.Until("news that it left", func() bool { return b.quorumChanges.Load() > changes })
}

// The same positions hold other WAL on the new timeline.
func TestAQuorumCountsNoEarlierTimeline(t *testing.T) {
	b := newBench(t, "synchronous_standby_names: a")
	fork := b.Log.State().Confirmed
	b.Commit()
	a := b.standby("a")
	a.report(a.end())
	if got := b.counted(); len(got) != 1 {
		t.Fatalf("before the fork, counted %+v", got)
	}

	b.Fork(fork)
	if got := b.counted(); len(got) != 0 {
		t.Errorf("after the fork, counted %+v", got)
	}
	if len(b.All()) != 1 {
		t.Error("the client left, so its timeline played no part")
	}
}

func TestASlotlessClientsXminsComeAndGoWithIt(t *testing.T) {
	b := newBench(t)
	s := b.standby("a")
	b.Must(s.Send(protocol.Feedback{Xmin: 500}.Append(nil)))
	s.report(0)
	var got slots.Xmins
	b.EachXmins(func(xmins slots.Xmins, _ string) { got = xmins })
	if got.Xmin != 500 || b.xminsChanges.Load() != 1 {
		t.Errorf("got %+v, after %d announcements", got, b.xminsChanges.Load())
	}
	s.Close()
	b.Until("news that it left", func() bool { return b.xminsChanges.Load() == 2 })
}

func TestTheReleasedTailGoesToOneClientAtATime(t *testing.T) {
	b := newBench(t)
	older, newer, other := b.standby("heir"), b.standby("heir"), b.standby("other")
	confirmed := other.end()
	tail := b.CommitEarly()
	b.Must(b.Log.Fence(1, 0))
	b.Must(b.Log.Release())
	b.Grant("heir")

	newer.receiveUpTo(tail)
	for _, s := range []*standby{older, other} {
		s.report(0)
		if s.end() != confirmed {
			t.Error("the tail went to a second client")
		}
	}
	newer.Close()
	older.receiveUpTo(tail)

	b.Must(b.Log.Unfence(true))
	if b.IsGranted("heir") {
		t.Error("the grant outlived the fence")
	}
	if _, err := older.receive(); err == nil || !strings.Contains(err.Error(), "must be rebuilt") {
		t.Errorf("after the tail was retracted, its standby heard %v", err)
	}
}

func TestASilentClientIsAskedAndThenDisconnected(t *testing.T) {
	b := newBench(t)
	s := b.standby("a")
	client := b.All()[0]
	client.checkSilence(time.Now().Add(time.Hour), 2*time.Hour)
	if isKeepalive, err := s.receive(); !isKeepalive {
		t.Fatalf("it was not asked: %v", err)
	}
	client.checkSilence(time.Now().Add(2*time.Hour), 2*time.Hour)
	if _, err := s.receive(); !pgclient.HasCode(err, pgerrcode.AdminShutdown) {
		t.Errorf("it heard %v", err)
	}
}

func TestAClientIsAskedEvenIfItsWholeTimeoutHasPassed(t *testing.T) {
	b := newBench(t)
	s := b.standby("a")
	b.All()[0].checkSilence(time.Now().Add(silenceInterval), time.Millisecond)
	if isKeepalive, err := s.receive(); !isKeepalive {
		t.Fatalf("it was not asked: %v", err)
	}
}

func TestAnOutageDisconnectsAClientOnlyOnceItSaysThatItHasEverything(t *testing.T) {
	b := newBench(t)
	s := b.standby("a")
	reason := pgserver.Errorf(pgerrcode.AdminShutdown, "outage")
	b.DisconnectCaughtUp(reason)
	if isKeepalive, err := s.receive(); !isKeepalive {
		t.Fatalf("it was not asked: %v", err)
	}
	s.report(s.end())
	b.DisconnectCaughtUp(reason)
	if _, err := s.receive(); !pgclient.HasCode(err, pgerrcode.AdminShutdown) {
		t.Errorf("it heard %v", err)
	}
}
