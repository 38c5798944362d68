package proxy

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
)

// statusInterval is how often the upstream hears from an idle proxy. A
// walsender that has just caught up releases commits only on the next report.
const statusInterval = time.Second

// receive streams from an upstream into the log until something goes wrong.
func (f *follower) receive(ctx context.Context, stream *pgclient.Stream, feed *buffer.Feed, c candidate) error {
	file, log := f.settings.Load(), f.log.Load()
	if err := stream.Detach(); err != nil {
		stream.Close()
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() {
		f.watchSilence(ctx, end, stream, file.Upstream.Timeout, statusInterval, func(ping bool) { f.acker.report(ping) })
	})

	feed.UpstreamEndsAt(c.Flushed)
	f.acker.attach(stream, feed)
	defer f.acker.detach()
	f.feedback.refresh()
	in := newIntake(f.Server, log, feed)
	// The log takes this connection for its own once it has matched what was confirmed.
	proof, proven := log.State().Confirmed, false
	checkProof := func() {
		if feed.Proven() {
			proven = true
			f.acker.prove()
			f.nowStreaming(stream, c, proof)
			if file.Upstream.Tap != "" && c.History.Timeline == in.timeline {
				helpers.Go(func() { f.useTap(ctx, c.host) })
			}
		}
	}
	checkProof()
	err := f.serveStream(stream, func(payload []byte) error {
		err := in.handle(payload)
		if err == nil && !proven {
			checkProof()
		}
		return err
	})
	if pgclient.HasCode(err, "58P01") {
		err = fmt.Errorf("the WAL that this proxy needs from %s on is gone from the upstream; it keeps serving what it has: %w", feed.Start(), err)
	}
	end(fmt.Errorf("%s: %w", c.host, err))
	return context.Cause(ctx)
}

// serveStream has the thread that stored new WAL flush and acknowledge it too.
// With one thread more than there can be flushes, one is always reading.
func (s *Server) serveStream(stream *pgclient.Stream, visit func(payload []byte) error) error {
	log, acknowledge := s.log.Load(), s.acker.update
	return stream.Serve(buffer.MaxFlushes+1, visit, func() { log.Flush(acknowledge) })
}

func (f *follower) nowStreaming(stream *pgclient.Stream, c candidate, at lsn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.host, f.state.Host, f.stream = c.host, c.host.String(), stream
	f.setState(status.Streaming, "")
	f.logger.Info("streaming from the upstream", zap.Stringer("host", c.host), zap.Uint32("timeline", c.History.Timeline), zap.Stringer("from", at))
}

// watchSilence closes a stream when ctx ends, and ends ctx once the peer has
// been silent for the timeout. It calls tick at intervals, with ping set when
// the peer should be asked for a reply. Counting bytes keeps the clock off the
// receiving goroutine.
func (s *Server) watchSilence(ctx context.Context, end context.CancelCauseFunc, stream *pgclient.Stream, timeout, interval time.Duration, tick func(ping bool)) {
	pings := make(chan bool, 1)
	var ticker sync.WaitGroup
	defer ticker.Wait()
	ticker.Go(func() { // apart, because a write to a silent peer can block
		for ping := range pings {
			tick(ping)
		}
	})
	defer close(pings)
	defer stream.Close()

	heard, seen := s.clock.Now(), stream.WireBytes()
	for s.sleep(ctx, min(interval, timeout/4)) {
		now := s.clock.Now()
		if bytes := stream.WireBytes(); bytes != seen {
			heard, seen = now, bytes
		}
		if now.Sub(heard) >= timeout {
			end(fmt.Errorf("timed out after %s of silence", timeout))
		}
		select {
		case pings <- now.Sub(heard) >= timeout/4:
		default:
		}
	}
}

// intake applies one upstream connection's messages to the log.
type intake struct {
	server   *Server
	feed     *buffer.Feed
	systemID uint64
	timeline uint32
}

func newIntake(s *Server, log *buffer.Log, feed *buffer.Feed) *intake {
	return &intake{server: s, feed: feed, systemID: log.Layout().SystemID, timeline: log.History().Timeline}
}

func (in *intake) handle(payload []byte) error {
	switch payload[0] {
	case protocol.KindWAL:
		var m protocol.WAL
		if err := m.Decode(payload); err != nil {
			return err
		}
		return in.confirmed(m.Start+lsn(len(m.Data)), in.feed.Flushed(m.Start, m.Data))
	case protocol.KindConfirm:
		var m protocol.Confirm
		if err := m.Decode(payload); err != nil {
			return err
		}
		return in.confirmed(m.UpTo, in.feed.Confirm(m.UpTo))
	case protocol.KindEarly:
		m, err := decodeEarly(payload, in.systemID, in.timeline)
		if err != nil {
			return err
		}
		defer in.server.streams.announce(false)
		return in.feed.Early(m.Start, m.Data)
	case protocol.KindRetract:
		var m protocol.Retract
		if err := m.Decode(payload); err != nil {
			return err
		}
		defer in.server.streams.announce(false)
		return in.feed.Retract(m.To)
	case protocol.KindKeepalive:
		var m protocol.Keepalive
		err := m.Decode(payload)
		if m.WantReply {
			in.server.acker.report(false)
			in.server.streams.askCandidates()
		}
		return err
	}
	return fmt.Errorf("unknown replication message of kind %q", payload[0])
}

// confirmed passes news on in the order of urgency: a commit may be waiting for
// nothing but this acknowledgement.
func (in *intake) confirmed(end lsn, err error) error {
	if err == nil {
		in.server.acker.update()
		in.server.lead.confirmed(end)
	}
	in.server.streams.announce(true)
	return err
}

func decodeEarly(payload []byte, systemID uint64, timeline uint32) (protocol.Early, error) {
	var m protocol.Early
	if err := m.Decode(payload); err != nil {
		return m, err
	}
	if m.SystemID != systemID || m.Timeline != timeline {
		return m, fmt.Errorf("early WAL is of system identifier %d and timeline %d, and this proxy's of %d and %d",
			m.SystemID, m.Timeline, systemID, timeline)
	}
	return m, nil
}
