package fanout

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/slots"
)

var errClosed = errors.New("the client closed the connection")

// progress is what a client reports. Zero is "no such position".
type progress struct{ write, flush, apply wal.LSN }

// credit takes the positions of a report that do not exceed limit. One that does
// is ignored rather than cut down to it: what was merely sent may never arrive.
func (p progress) credit(report progress, limit wal.LSN) progress {
	believed := func(old, reported wal.LSN) wal.LSN {
		if reported > limit {
			return old
		}
		return reported
	}
	return progress{
		write: believed(p.write, report.write),
		flush: believed(p.flush, report.flush),
		apply: believed(p.apply, report.apply),
	}
}

// listen takes the client's messages until its CopyDone, which it returns as errCopyDone.
func (c *Client) listen() error {
	for {
		message, err := c.Conn.Receive()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errClosed
		}
		if err != nil {
			return pgserver.ReceiveFailed(err)
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			err = c.take(message.Data)
		case *pgproto3.CopyDone:
			return errCopyDone
		case *pgproto3.Terminate:
			return pgserver.HangUpSilently(errClosed)
		default:
			err = fmt.Errorf("invalid standby message type %T", message)
		}
		if err != nil {
			return pgserver.HangUp(pgserver.Errorf(pgerrcode.ProtocolViolation, "%v", err))
		}
	}
}

func (c *Client) take(payload []byte) error {
	if len(payload) == 0 {
		return errors.New("empty standby message")
	}
	switch payload[0] {
	case protocol.KindStatus:
		var m protocol.Status
		if err := m.Decode(payload); err != nil {
			return err
		}
		c.takeStatus(m)
	case protocol.KindFeedback:
		var m protocol.Feedback
		if err := m.Decode(payload); err != nil {
			return err
		}
		c.takeFeedback(slots.Xmins{Xmin: m.Xmin, CatalogXmin: m.CatalogXmin})
	default:
		return fmt.Errorf("unexpected standby message type %q", payload[0])
	}
	return nil
}

func (c *Client) takeStatus(m protocol.Status) {
	state := c.Log.State()
	limit := c.sentEnd()
	if limit == 0 && c.Start <= state.Confirmed { // enough for its slot; a quorum needs more
		limit = c.Start
		// Standbys start on a segment boundary, and a base backup leaves the log on one.
		// A new standby would otherwise let no waiting commit return until more WAL came.
		if c.Start == c.Log.Layout().SegmentStart(c.Start) {
			c.sent.CompareAndSwap(0, uint64(c.Start))
		}
	}
	limit = max(limit, wal.LSN(c.sentEarly.Load()))
	c.mu.Lock()
	c.noteHeard()
	c.reported = c.reported.credit(progress{write: m.Write, flush: m.Flush, apply: m.Apply}, limit)
	flush := c.reported.flush
	c.mu.Unlock()

	c.updateQuorum()
	// A base backup starts in WAL that may still be on its way here, and may never report
	// again. That is no reason to move a slot forward, but an empty one must begin to keep WAL.
	if c.Slot != nil && flush == 0 && m.Flush <= c.Start && c.Slot.KeptNothing() {
		flush = m.Flush
	}
	if c.Slot != nil && flush != 0 {
		if c.Timeline != state.Timeline {
			fork, _ := c.Log.History().Shared(c.Timeline)
			flush = min(flush, fork)
		}
		c.Slot.Flushed(min(flush, state.Confirmed), state.Oldest)
	}
	if m.WantReply {
		c.mustAnswer.Store(true)
		c.wake.Wake()
	}
}

func (c *Client) takeFeedback(xmins slots.Xmins) {
	c.mu.Lock()
	c.noteHeard()
	keepsMore := xmins.KeepsMoreThan(c.xmins)
	c.xmins = xmins
	c.mu.Unlock()

	if c.Slot != nil {
		if err := c.Slot.SetXmins(xmins); err != nil {
			c.Logger.Warn("cannot store a slot's hold on vacuum yet", zap.Error(err))
		}
	} else if keepsMore { // letting go can wait its turn
		c.set.xminsChanged.Fire()
	}
}

// noteHeard needs mu.
func (c *Client) noteHeard() {
	c.heard = time.Now()
	c.asked = false
}

func (c *Client) progress() progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reported
}

func (c *Client) currentXmins() slots.Xmins {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.xmins
}

// checkSilence asks for a reply after half the timeout, and gives up after all of it.
// It always asks first, since a client's own timeout may be shorter than silenceInterval.
func (c *Client) checkSilence(now time.Time, timeout time.Duration) {
	c.mu.Lock()
	silence := now.Sub(c.heard)
	ask := !c.asked && silence >= timeout/2
	c.asked = c.asked || ask
	c.mu.Unlock()

	if ask {
		c.ask()
	} else if silence >= timeout && !c.disconnected.Load() {
		c.Logger.Warn("disconnecting a client: replication timeout", zap.Duration("silence", silence))
		c.Disconnect(pgserver.Errorf(pgerrcode.AdminShutdown,
			"terminating walsender process due to replication timeout"))
	}
}

// hasEverything goes by the client's word: closing the socket could discard WAL that was sent and has not arrived.
func (c *Client) hasEverything() bool { return c.has(c.progress().write, c.Log.State().Confirmed) }

// has reports whether a position that the client has reported reaches end. If another report would, it asks for one.
func (c *Client) has(reported, end wal.LSN) bool {
	reported = min(reported, c.sentEnd()) // a proxy may report early bytes, and lack their confirmation
	if max(c.Start, reported) >= end {
		return true
	}
	if c.sentEnd() >= end {
		c.ask()
	}
	return false
}
