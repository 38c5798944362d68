package session

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgserver"
)

const (
	// lastWordsTime is how long the upstream may go on once the client has stopped sending.
	lastWordsTime = time.Second
	cancelTimeout = 5 * time.Second
)

// tunnel is a client's own session upstream. Once both have logged in, the
// proxy copies bytes. It reads only the queries of a user with merge_views.
type tunnel struct {
	client *pgserver.Conn
	server *pgclient.Conn
	// fromServer has whatever followed the server's first ReadyForQuery.
	fromServer *bufio.Reader
}

// passThrough serves an SQL or logical replication connection.
func (h *Handler) passThrough(ctx context.Context, conn *pgserver.Conn, mode pgserver.Mode, logger *zap.Logger) error {
	logger = logger.With(zap.String("user", conn.User.Name), zap.String("database", conn.Params["database"]))
	input := h.inputOf(conn, logger) // before the host is chosen, so that it misses no promotion
	t, err := h.openTunnel(ctx, conn, mode)
	if err != nil {
		logger.Warn("cannot pass a connection through", zap.Error(err))
		return err
	}
	logger.Info("passing a connection through",
		zap.Stringer("host", t.server.Host), zap.Uint32("upstream_pid", t.server.PID()))
	return t.run(ctx, input)
}

func (h *Handler) openTunnel(ctx context.Context, conn *pgserver.Conn, mode pgserver.Mode) (*tunnel, error) {
	if !conn.User.Passthrough {
		return nil, &pgserver.Error{
			Code: pgerrcode.InsufficientPrivilege,
			Message: fmt.Sprintf("permission denied for SQL and logical replication: "+
				"user %q does not have passthrough: true", conn.User.Name),
			Hint: "For physical replication, connect with replication=true.",
		}
	}
	takesWalsender := mode == pgserver.Logical
	if takesWalsender && h.Upstream.LacksWalsender() {
		return nil, explainDialError(errStreamComesFirst)
	}
	host, err := h.Upstream.CurrentHost(ctx)
	if err != nil {
		return nil, explainDialError(err)
	}
	t := &tunnel{client: conn}
	if err := t.dial(ctx, h.Settings.Get().Conninfo(), host, mode); err != nil {
		return nil, explainDialError(err)
	}
	if takesWalsender {
		if err := giveWay(ctx, h.Upstream); err != nil {
			t.server.Close()
			return nil, explainDialError(err)
		}
	}
	return t, nil
}

// explainDialError passes on the upstream's own refusal, and words any other failure.
func explainDialError(err error) error {
	var refusal *pgconn.PgError
	if !errors.As(err, &refusal) {
		return pgserver.Errorf(pgerrcode.ConnectionFailure,
			"this connection needs the upstream, which cannot be used: %v", err)
	}
	if refusal.Hint == "" && pgerrcode.IsInvalidAuthorizationSpecification(refusal.Code) {
		refusal.Hint = "walproxy accepted the login, and its upstream did not. " +
			"The user needs the same password on both."
	}
	return err
}

func (t *tunnel) dial(
	ctx context.Context, conninfo connstring.Conninfo, host connstring.Host, mode pgserver.Mode,
) error {
	params := maps.Clone(t.client.Params)
	if mode == pgserver.SQL { // so that no spelling can mean something else upstream
		delete(params, "replication")
	}
	login := pgclient.Login{User: t.client.User.Name, Password: string(t.client.User.Password), Params: params}
	config, err := pgclient.ConfigFor(conninfo, host, login)
	if err != nil {
		return err
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		_ = t.client.SendNotice(notice) // Ready fails in its turn
	}
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		t.fromServer = bufio.NewReader(r)
		return pgproto3.NewFrontend(noReadAhead{t.fromServer}, w)
	}
	t.server, err = pgclient.Connect(ctx, host, config)
	return err
}

// noReadAhead keeps a decoder from taking more than its message.
type noReadAhead struct{ io.Reader }

func (r noReadAhead) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }

// run returns when either side has left. Its errors are silent, since the client may have half a message.
func (t *tunnel) run(ctx context.Context, fromClient io.Reader) error {
	session, err := t.server.Hijack()
	if err != nil {
		t.server.Close()
		return err
	}
	server := session.Conn
	var upload sync.WaitGroup
	defer upload.Wait()
	defer t.client.InterruptReceive()
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()

	t.client.OnCancel(t.cancel)
	if err := t.client.Ready(session.ParameterStatuses); err != nil {
		return pgserver.SendFailed(err)
	}
	upload.Go(func() {
		copyUntilClosed(server, fromClient)
		_ = server.SetReadDeadline(time.Now().Add(lastWordsTime)) // fails only once closed
	})
	copyUntilClosed(t.client.NetConn(), t.fromServer)
	return pgserver.HangUpSilently(io.EOF)
}

func (t *tunnel) cancel() {
	ctx, stop := context.WithTimeout(context.Background(), cancelTimeout)
	defer stop()
	_ = t.server.CancelRequest(ctx) // the protocol has no way to report it
}

// copyUntilClosed hides both ends' types from io.Copy, which would keep a pipe for each idle connection.
func copyUntilClosed(to net.Conn, from io.Reader) {
	_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) // whatever the reason, the session is over
}
