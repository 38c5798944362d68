package fanout

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// errCopyDone stops a client that has ended its own side of the copy.
var errCopyDone = errors.New("the client ended the stream")

// Request is a START_REPLICATION that has been accepted.
type Request struct {
	Conn     *pgserver.Conn
	Logger   *zap.Logger
	Log      *store.Log
	Timeline uint32
	Start    wal.LSN
	Slot     *slots.Claim // or nil
	// Timeout is the client's own wal_sender_timeout. If it is nil, clients.timeout applies.
	Timeout *time.Duration
	// ReadOlder, if set, is asked first for WAL that the log lacks. It reports whether it has filled p.
	// CloseOlder comes with it, and is called whenever the client has reached the log, and at the end.
	ReadOlder  func(p []byte, at wal.LSN) bool
	CloseOlder func()
}

// Client is a Request being served: what it was sent, and what it has reported.
type Client struct {
	Request
	set *Clients
	// serial orders the clients by age.
	serial uint64
	name   string
	early  bool
	// ahead is set for a proxy that may report early bytes.
	ahead  bool
	since  time.Time
	reader *buffer.Reader
	sender sender

	// wake is for the client's own goroutine, in sender.run.
	wake         event.Signal
	stopped      atomic.Pointer[error]
	disconnected atomic.Bool
	// Keepalives that are due: one that answers the client, and one that asks it to.
	mustAnswer, mustAsk atomic.Bool

	// sent is the end of what it got as confirmed.
	sent atomic.Uint64
	// sentEarly is the end of the early bytes that it may report.
	sentEarly atomic.Uint64
	// caughtUp is set once it has had to wait for WAL. Only then does it count for a quorum.
	caughtUp    atomic.Bool
	synchronous atomic.Bool
	hasLeft     atomic.Bool

	mu       sync.Mutex
	reported progress
	xmins    slots.Xmins
	heard    time.Time
	asked    bool
}

// Serve runs the copy until the client, the timeline or ctx ends it. It returns
// nil once both sides have said CopyDone.
func (set *Clients) Serve(ctx context.Context, request Request) error {
	c := set.newClient(request)
	defer c.reader.Close()
	if err := c.Conn.Send(&pgproto3.CopyBothResponse{}); err != nil {
		return pgserver.SendFailed(err)
	}
	c.Logger.Info("a client started streaming",
		zap.Stringer("from", c.Start), zap.Uint32("timeline", c.Timeline), zap.String("slot", c.slotName()))
	set.add(c)
	defer set.remove(c)
	defer context.AfterFunc(ctx, func() { c.stop(context.Cause(ctx)) })()

	err := c.converse()
	if pgserver.IsHangUp(err) {
		c.Logger.Info("a client stopped streaming",
			zap.Stringer("sent_lsn", c.sentEnd()), zap.NamedError("reason", err))
	}
	return err
}

func (set *Clients) newClient(request Request) *Client {
	window := request.Conn.EarlyWindow()
	now := time.Now()
	c := &Client{
		Request: request,
		set:     set,
		name:    request.Conn.ApplicationName(),
		early:   window > 0,
		ahead:   request.Conn.WantsHorizon(),
		since:   now,
		heard:   now,
		wake:    event.NewSignal(),
	}
	c.reader = c.Log.NewReader(buffer.ReaderOptions{
		Timeline: c.Timeline, Start: c.Start, Window: window, ReportsAhead: c.ahead, Who: iostat.Client,
	})
	c.sender.init(c)
	return c
}

// converse sends on this goroutine, while another takes the client's replies.
func (c *Client) converse() error {
	var listener sync.WaitGroup
	listener.Go(func() {
		if err := c.listen(); !errors.Is(err, os.ErrDeadlineExceeded) {
			c.stop(err)
		}
	})
	err := c.sender.run()
	c.Conn.InterruptReceive()
	listener.Wait()
	resetErr := c.Conn.NetConn().SetReadDeadline(time.Time{})
	if err != nil {
		return err
	}
	return pgserver.SendFailed(resetErr)
}

// stop ends the copy for a reason. The first one counts.
func (c *Client) stop(reason error) {
	c.stopped.CompareAndSwap(nil, &reason)
	c.wake.Wake()
}

// stopReason is nil until stop.
func (c *Client) stopReason() error {
	if reason := c.stopped.Load(); reason != nil {
		return *reason
	}
	return nil
}

// Disconnect ends the connection, even if the client has stopped reading.
func (c *Client) Disconnect(reason error) {
	already := c.disconnected.Swap(true)
	if already {
		return
	}
	c.stop(pgserver.HangUp(reason))
	_ = c.Conn.NetConn().SetWriteDeadline(time.Now().Add(time.Second)) // fails only on a closed socket
}

// ask has the client asked for a reply.
func (c *Client) ask() {
	c.mustAsk.Store(true)
	c.wake.Wake()
}

// sentEnd is zero until something has been sent.
func (c *Client) sentEnd() wal.LSN { return wal.LSN(c.sent.Load()) }

func (c *Client) slotName() string {
	if c.Slot == nil {
		return ""
	}
	return c.Slot.Name()
}

// Status describes the client, all but its lags.
func (c *Client) Status() status.Client {
	client := status.Client{
		ID:              c.Conn.ID,
		ApplicationName: c.name,
		User:            c.Conn.User.Name,
		Address:         c.Conn.Address(),
		TLS:             c.Conn.Encrypted(),
		Since:           c.since,
		State:           "catchup",
		Synchronous:     c.synchronous.Load(),
		Early:           c.early,
		Slot:            c.slotName(),
		Timeline:        c.Timeline,
	}
	if c.caughtUp.Load() {
		client.State = status.Streaming
	}
	client.MemoryBytes, client.DiskBytes = c.reader.Bytes()

	// Read before what was sent, so that they cannot seem ahead of it.
	reported := c.progress()
	client.Write = status.LSN(reported.write)
	client.Flush = status.LSN(reported.flush)
	client.Replay = status.LSN(reported.apply)
	client.Sent = status.LSN(max(c.sentEnd(), min(c.Start, c.Log.State().Confirmed)))

	xmins := c.currentXmins()
	client.Xmin = xmins.Xmin
	client.CatalogXmin = xmins.CatalogXmin
	return client
}
