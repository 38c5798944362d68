package proxy

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgserver"
)

// maxManifestPiece bounds one message of UPLOAD_MANIFEST. pg_basebackup sends 64 kB.
const maxManifestPiece = 1 << 20

// relay is a session's own upstream connection, for the commands that need the
// primary's files. It outlives a command, because an incremental backup must
// follow its manifest on one connection.
type relay struct{ conn *pgclient.Conn }

func (r *relay) close() {
	if r.conn != nil {
		r.conn.Close()
		r.conn = nil
	}
}

func (c *session) dialRelay(ctx context.Context) error {
	host, err := c.follower.currentHost(ctx)
	if err != nil {
		return err
	}
	conn, err := pgclient.Dial(ctx, c.settings.Load().conninfo(), host, map[string]string{"application_name": "walproxy backup"})
	if err != nil {
		return err
	}
	if _, err := c.examine(ctx, conn); err != nil { // a backup of another history could not follow this proxy
		conn.Close()
		return err
	}
	c.relay.conn = conn
	return nil
}

// relayCommand passes a command and its whole conversation through, unread.
func (c *session) relayCommand(ctx context.Context, text string) error {
	if c.relay.conn == nil {
		if err := c.dialRelay(ctx); err != nil {
			return pgserver.Errorf("08006", "this command needs the upstream, which cannot be used: %v", err)
		}
	}
	// The backup's WAL starts at a checkpoint that may be long over before its client asks for it.
	state := c.wal.State()
	pin := c.wal.NewReader(buffer.ReaderOptions{Timeline: state.Timeline, Start: state.Confirmed})
	defer pin.Close()

	refusal, err := c.converse(ctx, text)
	if err == nil {
		return refusal
	}
	if ctx.Err() != nil {
		stop, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = c.relay.conn.CancelRequest(stop) // closing stops the backup too, only later
		err = context.Cause(ctx)
	} else if !errors.As(err, new(hangUp)) {
		err = pgserver.Errorf("08006", "lost the connection to the upstream: %v", err)
	}
	c.relay.close()
	return err
}

// converse returns the upstream's refusal, if any, or an error that broke the conversation off.
func (c *session) converse(ctx context.Context, text string) (refusal, err error) {
	if err := c.sendUpstream(&pgproto3.Query{String: text}); err != nil {
		return nil, err
	}
	for {
		message, err := c.relay.conn.ReceiveMessage(ctx)
		if err != nil {
			return nil, err
		}
		switch message := message.(type) {
		case *pgproto3.ReadyForQuery:
			return refusal, nil
		case *pgproto3.ErrorResponse:
			refusal = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ParameterStatus:
		case *pgproto3.CopyInResponse:
			if err = sendFailed(c.conn.Send(message)); err == nil {
				err = c.relayUpload(ctx)
			}
		default:
			err = sendFailed(c.conn.Send(message))
		}
		if err != nil {
			return nil, err
		}
	}
}

func (c *session) sendUpstream(message pgproto3.FrontendMessage) error {
	c.relay.conn.Frontend().Send(message)
	return c.relay.conn.Frontend().Flush()
}

func (c *session) relayUpload(ctx context.Context) error {
	c.conn.SetMessageLimit(maxManifestPiece)
	defer c.conn.SetMessageLimit(0)
	socket := c.relay.conn.Conn()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	for {
		message, err := c.conn.Receive()
		if err != nil {
			return receiveFailed(ctx, err)
		}
		switch message.(type) {
		case *pgproto3.CopyData:
			if err := c.sendUpstream(message); err != nil {
				return err
			}
		case *pgproto3.CopyDone, *pgproto3.CopyFail:
			return c.sendUpstream(message)
		case *pgproto3.Flush, *pgproto3.Sync:
		default:
			return hangUp{error: pgserver.Errorf("08P01", "unexpected message during COPY from stdin")}
		}
	}
}
