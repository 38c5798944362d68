package tap

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/socket"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

// proxyTimeout drops a proxy that has fallen silent. A live one speaks every second or so.
const proxyTimeout = 30 * time.Second

// sender sends early bytes to one proxy. Each has its own watch and its own
// place, so a slow proxy holds up no other.
type sender struct {
	server *Server
	conn   *pgserver.Conn
	socket *socket.Socket // nil under TLS
	events *os.File
	header protocol.Early
	sent   atomic.Uint64

	mu                sync.Mutex // held to advance the tailer and to write
	tailer            *tailer
	compressor        *protocol.Compressor
	frame, compressed []byte
}

func newSender(server *Server, conn *pgserver.Conn, files *segments, start wal.LSN, window int64) (*sender, error) {
	events, err := watch(files.dir)
	if err != nil {
		return nil, pgserver.Errorf(pgerrcode.InsufficientResources, "%v", err)
	}
	s := &sender{
		server: server,
		conn:   conn,
		socket: socket.Of(conn.NetConn()),
		events: events,
		header: protocol.Early{SystemID: files.layout.SystemID, Timeline: files.timeline},
	}
	if conn.Params[protocol.ParamCompression] == "zstd" {
		s.compressor = &protocol.Compressor{}
	}
	s.tailer = newTailer(files, window, s.emit)
	s.tailer.confirm(start)
	return s, nil
}

// run only ever ends in an error, with the connection closed.
func (s *sender) run(ctx context.Context, logger *zap.Logger) error {
	s.server.add(s)
	defer s.server.remove(s)
	defer s.tailer.files.close()

	hangUp := func() { // in this order: closing the watch waits for a write in progress
		s.conn.NetConn().Close()
		s.events.Close()
	}
	defer hangUp()
	if err := s.conn.Send(&pgproto3.CopyBothResponse{}); err != nil {
		return err
	}
	if err := s.sendHorizon(logger); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, hangUp)
	silence := time.AfterFunc(proxyTimeout, hangUp)
	defer silence.Stop()
	group.Go(s.watchWrites)
	group.Go(func() error { return s.listen(silence) })
	return group.Wait()
}

// sendHorizon comes before any early byte. A proxy that did not ask for it would refuse the message.
func (s *sender) sendHorizon(logger *zap.Logger) error {
	if !s.conn.WantsHorizon() {
		return nil
	}
	horizon, err := s.tailer.files.horizon(s.tailer.confirmed)
	if err != nil {
		logger.Warn("cannot tell how far pg_wal is written, so this proxy will not acknowledge ahead", zap.Error(err))
	}
	return s.write(protocol.Horizon{At: horizon}.Append(nil))
}

// watchWrites ignores what the events say: any of them is a reason to look.
func (s *sender) watchWrites() error {
	raw, err := s.events.SyscallConn()
	if err != nil {
		return err
	}
	events := make([]byte, 4096)
	var failure error
	// The poller runs this once now, and again whenever there has been a new event.
	err = raw.Read(func(fd uintptr) (done bool) {
		for n := len(events); n > len(events)/2; { // a read that leaves room has taken them all
			n, _ = readQuietly(unix.SYS_READ, fd, events, 0)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		failure = s.tailer.advance()
		return failure != nil
	})
	return errors.Join(err, failure)
}

// listen takes the proxy's confirmed position, which comes as a status's write position.
func (s *sender) listen(silence *time.Timer) error {
	for {
		message, err := s.conn.Receive()
		if err != nil {
			return err
		}
		data, ok := message.(*pgproto3.CopyData)
		if !ok {
			return errors.New("the proxy ended the stream")
		}
		var m protocol.Status
		if err := m.Decode(data.Data); err != nil {
			return err
		}
		silence.Reset(proxyTimeout)
		if err := s.takeStatus(m); err != nil {
			return err
		}
	}
}

func (s *sender) takeStatus(m protocol.Status) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.WantReply {
		reply := protocol.Keepalive{Sent: s.tailer.sent, Time: time.Now()}
		if err := s.write(reply.Append(nil)); err != nil {
			return err
		}
	}
	s.tailer.confirm(m.Write)
	return s.tailer.advance()
}

func (s *sender) emit(at wal.LSN, data []byte) error {
	m := s.header
	m.Start = at
	m.Data = data
	s.frame = m.Append(s.frame[:0])
	if err := s.write(s.frame); err != nil {
		return err
	}
	s.sent.Store(uint64(at) + uint64(len(data)))
	s.server.sentBytes.Add(uint64(len(data)))
	return nil
}

func (s *sender) write(frames []byte) (err error) {
	if s.compressor != nil {
		s.compressed, err = s.compressor.Append(s.compressed[:0], frames)
		if err != nil {
			return err
		}
		frames = s.compressed
	}
	if s.socket != nil {
		frames = frames[s.socket.TryWrite(frames):]
	}
	if len(frames) > 0 {
		_, err = s.conn.NetConn().Write(frames)
	}
	return err
}
