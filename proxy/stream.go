package proxy

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
)

// errCopyDone stops a stream because the client has ended its side.
var errCopyDone = errors.New("the client ended the stream")

// stream is one client's START_REPLICATION: what it was sent and what it has reported.
type stream struct {
	*session
	name     string
	timeline uint32
	slot     *slot
	reader   *buffer.Reader
	early    bool
	since    time.Time
	sender   sender

	wake         chan struct{}
	stopped      atomic.Pointer[error]
	disconnected atomic.Bool
	// Keepalives that are due: one that answers the client, and one that asks it to.
	mustAnswer, mustAsk atomic.Bool

	// sent is the end of what it got as confirmed, from start on.
	start lsn
	sent  atomic.Uint64
	// caughtUp is set once it has had to wait for WAL. Only then does it count for a quorum.
	caughtUp    atomic.Bool
	synchronous atomic.Bool

	mu       sync.Mutex
	reported progress
	hold     hold
	heard    time.Time
	asked    bool
}

func newStream(c *session, command protocol.Command, held *slot, reader *buffer.Reader) *stream {
	now := c.clock.Now()
	s := &stream{
		session: c, name: c.conn.ApplicationName(), timeline: command.Timeline, slot: held, reader: reader,
		early: c.earlyWindow() > 0, since: now, heard: now, start: command.Start, wake: make(chan struct{}, 1),
	}
	s.sender.init(s)
	return s
}

// stop ends the stream for a reason. The first one counts.
func (s *stream) stop(reason error) {
	s.stopped.CompareAndSwap(nil, &reason)
	signal(s.wake)
}

// disconnect also ends a stream whose client has stopped reading.
func (s *stream) disconnect(reason error) {
	if s.disconnected.Swap(true) {
		return
	}
	s.stop(hangUp{error: reason})
	_ = s.conn.NetConn().SetWriteDeadline(s.clock.Now().Add(time.Second)) // fails only on a closed socket
}

// sentEnd is zero until something has been sent.
func (s *stream) sentEnd() lsn { return lsn(s.sent.Load()) }

// listen takes the client's messages until its CopyDone, which it returns as errCopyDone.
func (s *stream) listen() error {
	for {
		message, err := s.conn.Receive()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the client closed the connection")
		}
		if err != nil {
			return hangUp{err, !errors.As(err, new(*pgserver.Error))}
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			if err := s.take(message.Data); err != nil {
				return hangUp{error: pgserver.Errorf("08P01", "%v", err)}
			}
		case *pgproto3.CopyDone:
			return errCopyDone
		case *pgproto3.Terminate:
			return hangUp{errors.New("the client closed the connection"), true}
		default:
			return hangUp{error: pgserver.Errorf("08P01", "invalid standby message type %T", message)}
		}
	}
}

func (s *stream) take(payload []byte) error {
	switch {
	case len(payload) == 0:
		return errors.New("empty standby message")
	case payload[0] == protocol.KindStatus:
		var m protocol.Status
		if err := m.Decode(payload); err != nil {
			return err
		}
		s.takeStatus(m)
	case payload[0] == protocol.KindFeedback:
		var m protocol.Feedback
		if err := m.Decode(payload); err != nil {
			return err
		}
		s.takeFeedback(hold{m.Xmin, m.CatalogXmin})
	default:
		return fmt.Errorf("unexpected standby message type %q", payload[0])
	}
	return nil
}

// credit takes the positions of a report that do not exceed limit. One that does
// is ignored rather than cut down to it: what was merely sent may never arrive.
func (p progress) credit(report progress, limit lsn) progress {
	believed := func(old, reported lsn) lsn {
		if reported > limit {
			return old
		}
		return reported
	}
	return progress{believed(p.write, report.write), believed(p.flush, report.flush), believed(p.apply, report.apply)}
}

func (s *stream) takeStatus(m protocol.Status) {
	state := s.wal.State()
	limit := s.sentEnd()
	if limit == 0 && s.start <= state.Confirmed { // enough for its slot; a quorum needs more
		limit = s.start
		// Standbys start on a segment boundary, and a base backup leaves the log on one.
		// A new standby would otherwise release no waiting commit until more WAL came.
		if s.start == s.wal.Layout().SegmentStart(s.start) {
			s.sent.CompareAndSwap(0, uint64(s.start))
		}
	}
	s.mu.Lock()
	s.heard, s.asked = s.clock.Now(), false
	s.reported = s.reported.credit(progress{m.Write, m.Flush, m.Apply}, limit)
	flush := s.reported.flush
	s.mu.Unlock()
	if s.synchronous.Load() {
		s.acker.update()
	}
	if s.slot != nil && flush != 0 {
		if s.timeline != state.Timeline {
			fork, _ := s.wal.History().Shared(s.timeline)
			flush = min(flush, fork)
		}
		s.slots.flushed(s.slot, min(flush, state.Confirmed), state.Oldest)
	}
	if m.WantReply {
		s.mustAnswer.Store(true)
		signal(s.wake)
	}
}

func (s *stream) takeFeedback(h hold) {
	s.mu.Lock()
	lowered := older(h.Xmin, s.hold.Xmin) || older(h.CatalogXmin, s.hold.CatalogXmin) // letting go can wait its turn
	s.heard, s.asked, s.hold = s.clock.Now(), false, h
	s.mu.Unlock()
	if s.slot != nil {
		if err := s.slots.setHold(s.slot, h); err != nil {
			s.clientLog.Warn("cannot store a slot's hold on vacuum yet", zap.Error(err))
		}
	}
	if lowered {
		s.feedback.refresh()
	}
}

// checkSilence asks for a reply after half the timeout, and gives up after all of it.
func (s *stream) checkSilence(now time.Time, timeout time.Duration) {
	s.mu.Lock()
	silence := now.Sub(s.heard)
	ask := !s.asked && silence >= timeout/2
	s.asked = s.asked || ask
	s.mu.Unlock()
	if silence >= timeout && !s.disconnected.Load() {
		s.clientLog.Warn("disconnecting a client: replication timeout", zap.Duration("silence", silence))
		s.disconnect(pgserver.Errorf("57P01", "terminating walsender process due to replication timeout"))
	} else if ask {
		s.ask()
	}
}

func (s *stream) ask() {
	s.mustAsk.Store(true)
	signal(s.wake)
}

func (s *stream) status() status.Client {
	client := status.Client{
		ID: s.conn.ID, ApplicationName: s.name, User: s.conn.User.Name, Address: s.conn.Address(), TLS: s.conn.Encrypted(),
		Since: s.since, State: "catchup", Synchronous: s.synchronous.Load(), Early: s.early, Timeline: s.timeline,
	}
	if s.caughtUp.Load() {
		client.State = status.Streaming
	}
	if s.slot != nil {
		client.Slot = s.slot.Name
	}
	client.MemoryBytes, client.DiskBytes = s.reader.Bytes()
	s.mu.Lock()
	defer s.mu.Unlock()
	client.Sent = status.LSN(max(s.sentEnd(), min(s.start, s.wal.State().Confirmed)))
	client.Write, client.Flush, client.Replay = status.LSN(s.reported.write), status.LSN(s.reported.flush), status.LSN(s.reported.apply)
	client.Xmin, client.CatalogXmin = s.hold.Xmin, s.hold.CatalogXmin
	return client
}
