package proxy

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
// proxy copies bytes and reads none of them.
type tunnel struct {
	client *pgserver.Conn
	server *pgclient.Conn
	// fromServer has whatever followed the server's first ReadyForQuery.
	fromServer *bufio.Reader
}

// passThrough serves an SQL or logical replication connection.
func (s *Server) passThrough(ctx context.Context, conn *pgserver.Conn, mode pgserver.Mode) error {
	log := s.logger.With(zap.Uint32("client", conn.ID), zap.String("user", conn.User.Name), zap.String("database", conn.Params["database"]),
		zap.String("application_name", conn.ApplicationName()), zap.String("address", conn.Address()))
	t, err := s.openTunnel(ctx, conn, mode)
	if err != nil {
		log.Warn("cannot pass a connection through", zap.Error(err))
		return err
	}
	log.Info("passing a connection through", zap.Stringer("host", t.server.Host), zap.Uint32("upstream_pid", t.server.PID()))
	return t.run(ctx)
}

func (s *Server) openTunnel(ctx context.Context, conn *pgserver.Conn, mode pgserver.Mode) (*tunnel, error) {
	if !conn.User.Passthrough {
		return nil, &pgserver.Error{
			Code:    "42501",
			Message: fmt.Sprintf("permission denied for SQL and logical replication: user %q does not have passthrough: true", conn.User.Name),
			Hint:    "For physical replication, connect with replication=true.",
		}
	}
	t := &tunnel{client: conn}
	host, err := s.follower.currentHost(ctx)
	if err == nil {
		err = t.dial(ctx, s.settings.Load().conninfo(), host, mode)
	}
	var refusal *pgconn.PgError
	switch {
	case err == nil:
		return t, nil
	case !errors.As(err, &refusal):
		return nil, pgserver.Errorf("08006", "this connection needs the upstream, which cannot be used: %v", err)
	case refusal.Hint == "" && (refusal.Code == "28000" || refusal.Code == "28P01"):
		refusal.Hint = "walproxy accepted the login, and its upstream did not. The user needs the same password on both."
	}
	return nil, err
}

func (t *tunnel) dial(ctx context.Context, conninfo connstring.Conninfo, host connstring.Host, mode pgserver.Mode) error {
	params := maps.Clone(t.client.Params)
	if mode == pgserver.SQL { // so that no spelling can mean something else upstream
		delete(params, "replication")
	}
	config, err := pgclient.ConfigFor(conninfo, host, pgclient.Login{User: t.client.User.Name, Password: string(t.client.User.Password), Params: params})
	if err != nil {
		return err
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { _ = t.client.SendNotice(notice) } // Ready fails in its turn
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
func (t *tunnel) run(ctx context.Context) error {
	session, err := t.server.Hijack()
	if err != nil {
		t.server.Close()
		return err
	}
	server, client := session.Conn, t.client.NetConn()
	var upload sync.WaitGroup
	defer upload.Wait()
	defer interruptReceive(t.client)
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()

	t.client.OnCancel(t.cancel)
	if err := t.client.Ready(session.ParameterStatuses); err != nil {
		return sendFailed(err)
	}
	upload.Go(func() {
		copyUntilClosed(server, t.client.Reader())
		_ = server.SetReadDeadline(time.Now().Add(lastWordsTime)) // fails only once closed
	})
	copyUntilClosed(client, t.fromServer)
	return hangUp{io.EOF, true}
}

func (t *tunnel) cancel() {
	ctx, stop := context.WithTimeout(context.Background(), cancelTimeout)
	defer stop()
	_ = t.server.CancelRequest(ctx) // the protocol has no way to report it
}

// copyUntilClosed hides both ends' types from io.Copy, which would hold a pipe for each idle connection.
func copyUntilClosed(to net.Conn, from io.Reader) {
	_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) // whatever the reason, the session is over
}
