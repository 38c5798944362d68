package session

import (
	"context"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// maxManifestPiece bounds one message of UPLOAD_MANIFEST. pg_basebackup sends 64 kB.
const maxManifestPiece = 1 << 20

// backupName is the application_name of the connections that serve base backups.
const backupName = "walproxy backup"

// relay is a session's own upstream connection, for the commands that need the
// primary's files. It outlives a command, because an incremental backup must
// follow its manifest on one connection.
type relay struct {
	settings *settings.Live
	upstream Upstream
	starts   *backupStarts
	client   *pgserver.Conn
	server   *pgclient.Conn // nil until needed
}

func (r *relay) close() {
	if r.server != nil {
		r.server.Close()
		r.server = nil
	}
}

// run passes a command and its whole conversation through. It reads only where a backup starts.
func (r *relay) run(ctx context.Context, log *store.Log, text string) error {
	r.client.SetActivity(status.Backup)
	defer r.client.SetActivity(status.Idle)
	if r.server == nil {
		server, err := dialForBackup(ctx, r.upstream, r.settings.Get().Conninfo())
		if err != nil {
			return needsUpstream(ctx, err)
		}
		r.server = server
	}
	// The backup's WAL starts at a checkpoint that may be long over before its client asks for it.
	state := log.State()
	pin := log.NewReader(buffer.ReaderOptions{Timeline: state.Timeline, Start: state.Confirmed})
	defer pin.Close()

	refusal, err := r.converse(ctx, text, func(start wal.LSN) {
		if start < state.Confirmed {
			r.starts.add(wal.Range{From: log.Layout().SegmentStart(start), To: state.Confirmed})
		}
	})
	if err == nil {
		return refusal
	}
	defer r.close()
	switch {
	case ctx.Err() != nil:
		stop, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = r.server.CancelRequest(stop) // closing stops the backup too, only later
		return context.Cause(ctx)
	case pgserver.IsHangUp(err):
		return err
	}
	return pgserver.Errorf(pgerrcode.ConnectionFailure, "lost the connection to the upstream: %v", err)
}

// converse returns the upstream's refusal, if any, or an error that broke the conversation off.
// It calls noteStart before the client hears where a backup starts.
func (r *relay) converse(ctx context.Context, text string, noteStart func(wal.LSN)) (refusal, err error) {
	if err := r.sendUpstream(&pgproto3.Query{String: text}); err != nil {
		return nil, err
	}
	hasStarted := false
	for {
		message, err := r.server.ReceiveMessage(ctx)
		if err != nil {
			return nil, err
		}
		if row, isRow := message.(*pgproto3.DataRow); isRow && !hasStarted && len(row.Values) > 0 {
			hasStarted = true
			if start, err := wal.ParseLSN(string(row.Values[0])); err == nil {
				noteStart(start)
			}
		}
		switch message := message.(type) {
		case *pgproto3.ReadyForQuery:
			return refusal, nil
		case *pgproto3.ErrorResponse:
			refusal = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ParameterStatus:
		case *pgproto3.CopyInResponse:
			err = r.upload(ctx, message)
		default:
			err = pgserver.SendFailed(r.client.Send(message))
		}
		if err != nil {
			return nil, err
		}
	}
}

func (r *relay) sendUpstream(message pgproto3.FrontendMessage) error {
	r.server.Frontend().Send(message)
	return r.server.Frontend().Flush()
}

// upload passes on the upstream's invitation, and then the client's manifest.
func (r *relay) upload(ctx context.Context, invitation *pgproto3.CopyInResponse) error {
	if err := r.client.Send(invitation); err != nil {
		return pgserver.SendFailed(err)
	}
	r.client.SetMessageLimit(maxManifestPiece)
	defer r.client.SetMessageLimit(0)
	socket := r.server.Conn()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	for {
		message, err := r.client.Receive()
		if err != nil {
			return pgserver.ReceiveFailed(err)
		}
		switch message.(type) {
		case *pgproto3.CopyData:
			if err := r.sendUpstream(message); err != nil {
				return err
			}
		case *pgproto3.CopyDone, *pgproto3.CopyFail:
			return r.sendUpstream(message)
		case *pgproto3.Flush, *pgproto3.Sync:
		default:
			return pgserver.HangUp(pgserver.Errorf(pgerrcode.ProtocolViolation,
				"unexpected message during COPY from stdin"))
		}
	}
}
