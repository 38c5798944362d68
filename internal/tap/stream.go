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
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/socket"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

// proxyTimeout drops a proxy that has fallen silent. A live one speaks every second or so.
const proxyTimeout = 30 * time.Second

// stream sends early bytes to one proxy. Each has its own watch and its own
// place, so a slow proxy holds up no other.
type stream struct {
	server *Server
	conn   *pgserver.Conn
	socket *socket.Socket // nil under TLS
	events *os.File
	header protocol.Early
	sent   atomic.Uint64

	mu              sync.Mutex // held to advance the follower and to write
	follower        *follower
	compressor      *protocol.Compressor
	frame, squeezed []byte
}

func (s *Server) newStream(conn *pgserver.Conn, files *segments, start wal.LSN, window int64) (*stream, error) {
	events, err := watch(files.dir)
	if err != nil {
		return nil, pgserver.Errorf(pgerrcode.InsufficientResources, "%v", err)
	}
	st := &stream{server: s, conn: conn, socket: socket.Of(conn.NetConn()), events: events, header: protocol.Early{SystemID: files.layout.SystemID, Timeline: files.timeline}}
	if conn.Params[protocol.ParamCompression] == "zstd" {
		st.compressor = &protocol.Compressor{}
	}
	st.follower = newFollower(files, window, st.emit)
	st.follower.confirm(start)
	return st, nil
}

// run only ever ends in an error, with the connection closed.
func (st *stream) run(ctx context.Context) error {
	s := st.server
	s.mu.Lock()
	s.streams[st] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.streams, st)
	}()
	defer st.follower.files.close()

	hangUp := func() { // in this order: closing the watch waits for a write in progress
		st.conn.NetConn().Close()
		st.events.Close()
	}
	defer hangUp()
	if err := st.conn.Send(&pgproto3.CopyBothResponse{}); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, hangUp)
	silence := time.AfterFunc(proxyTimeout, hangUp)
	defer silence.Stop()
	group.Go(st.followWrites)
	group.Go(func() error { return st.listen(silence) })
	return group.Wait()
}

// followWrites ignores what the events say: any of them is a reason to look.
func (st *stream) followWrites() error {
	raw, err := st.events.SyscallConn()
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
		st.mu.Lock()
		defer st.mu.Unlock()
		failure = st.follower.advance()
		return failure != nil
	})
	return errors.Join(err, failure)
}

// listen takes the proxy's confirmed position, which comes as a status's write position.
func (st *stream) listen(silence *time.Timer) error {
	for {
		message, err := st.conn.Receive()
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
		if err := st.takeStatus(m); err != nil {
			return err
		}
	}
}

func (st *stream) takeStatus(m protocol.Status) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	if m.WantReply {
		if err := st.write(protocol.Keepalive{Sent: st.follower.sent, Time: time.Now()}.Append(nil)); err != nil {
			return err
		}
	}
	st.follower.confirm(m.Write)
	return st.follower.advance()
}

func (st *stream) emit(at wal.LSN, data []byte) error {
	m := st.header
	m.Start, m.Data = at, data
	st.frame = m.Append(st.frame[:0])
	if err := st.write(st.frame); err != nil {
		return err
	}
	st.sent.Store(uint64(at) + uint64(len(data)))
	st.server.sentBytes.Add(uint64(len(data)))
	return nil
}

func (st *stream) write(frames []byte) (err error) {
	if st.compressor != nil {
		if st.squeezed, err = st.compressor.Append(st.squeezed[:0], frames); err != nil {
			return err
		}
		frames = st.squeezed
	}
	if st.socket != nil {
		frames = frames[st.socket.TryWrite(frames):]
	}
	if len(frames) > 0 {
		_, err = st.conn.NetConn().Write(frames)
	}
	return err
}
