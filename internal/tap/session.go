package tap

import (
	"context"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/protocol"
)

var errNotAProxy = &pgserver.Error{
	Code:    pgerrcode.FeatureNotSupported,
	Message: "this is a walproxy tap, which sends unflushed WAL and streams only to a walproxy",
	Hint:    "Point standbys at the proxy, and name this address in its upstream.tap.",
}

// handle serves a client that has logged in: commands, and then streaming, which lasts as long as the connection.
func (s *Server) handle(ctx context.Context, conn *pgserver.Conn) {
	defer context.AfterFunc(ctx, func() { conn.NetConn().Close() })()
	if mode, _ := conn.Replication(); mode != pgserver.Physical {
		conn.Fatal(errNotAProxy)
		return
	}
	parameters := map[string]string{protocol.ParamRole: "tap", "client_encoding": "UTF8", "integer_datetimes": "on"}
	if err := conn.Ready(parameters); err != nil {
		return
	}
	// A cancel request has nothing to stop here, so queries get the connection's own context.
	err := conn.ServeQueries(ctx, func(_ context.Context, text string) error { return s.query(ctx, conn, text) })
	conn.Goodbye(ctx, err)
}

func (s *Server) query(ctx context.Context, conn *pgserver.Conn, text string) error {
	sender, err := s.run(conn, text)
	if sender == nil {
		return err
	}
	logger := s.daemon.Logger.With(
		zap.String("application_name", conn.ApplicationName()), zap.String("address", conn.Address()))
	logger.Info("a proxy started streaming")
	err = sender.run(ctx, logger)
	logger.Info("a proxy stopped streaming", zap.NamedError("reason", err))
	return pgserver.HangUpSilently(err)
}

// run answers a command, or returns a sender for the WAL that it asks for.
func (s *Server) run(conn *pgserver.Conn, text string) (*sender, error) {
	command, err := protocol.ParseCommand(text)
	if err != nil {
		return nil, err
	}
	layout, timeline, err := identify(s.walDir())
	if err != nil {
		return nil, pgserver.Errorf(pgerrcode.IOError, "%v", err)
	}
	if command.Verb == protocol.IdentifySystem { // with no position: the tap cannot know what is flushed
		columns := []pgserver.Column{
			pgserver.Text("systemid"), pgserver.Int8("timeline"), pgserver.Text("xlogpos"), pgserver.Text("dbname"),
		}
		row := []any{layout.SystemID, timeline, "0/0", nil}
		return nil, conn.SendRows(columns, [][]any{row}, string(command.Verb))
	}
	if command.Verb != protocol.StartReplication || conn.EarlyWindow() == 0 {
		return nil, errNotAProxy
	}
	if command.Timeline != 0 {
		timeline = command.Timeline
	}
	files := &segments{dir: s.walDir(), layout: layout, timeline: timeline}
	return newSender(s, conn, files, command.Start)
}
