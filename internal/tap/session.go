package tap

import (
	"context"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/protocol"
)

var errNotAProxy = &pgserver.Error{
	Code: "0A000", Message: "this is a walproxy tap, which sends unflushed WAL and streams only to a walproxy",
	Hint: "Point standbys at the proxy, and name this address in its upstream.tap.",
}

// handle serves a client that has logged in: commands, and then one stream that lasts as long as the connection.
func (s *Server) handle(ctx context.Context, conn *pgserver.Conn) {
	defer context.AfterFunc(ctx, func() { conn.NetConn().Close() })()
	if mode, _ := conn.Replication(); mode != pgserver.Physical {
		conn.Fatal(errNotAProxy)
		return
	}
	err := conn.Ready(map[string]string{protocol.ParamRole: "tap", "client_encoding": "UTF8", "integer_datetimes": "on"})
	for err == nil {
		var message pgproto3.FrontendMessage
		if message, err = conn.Receive(); err != nil {
			break
		}
		switch message := message.(type) {
		case *pgproto3.Query:
			err = s.query(ctx, conn, message.String)
		case *pgproto3.Terminate:
			return
		default:
			err = pgserver.Errorf("08P01", "extended query protocol not supported in a replication connection")
		}
	}
	if errors.As(err, new(*pgserver.Error)) {
		conn.Fatal(err)
	}
}

// query returns an error only if the connection must end.
func (s *Server) query(ctx context.Context, conn *pgserver.Conn, text string) error {
	stream, refusal := s.run(conn, text)
	if stream != nil {
		fields := []zap.Field{zap.String("application_name", conn.ApplicationName()), zap.String("address", conn.Address())}
		s.logger.Info("a proxy started streaming", fields...)
		err := stream.run(ctx)
		s.logger.Info("a proxy stopped streaming", append(fields, zap.NamedError("reason", err))...)
		return err
	}
	if refused := new(protocol.CommandError); errors.As(refusal, &refused) {
		refusal = pgserver.Errorf(refused.Code, "%s", refused.Message)
	}
	if refusal != nil {
		if err := conn.SendError(refusal); err != nil {
			return err
		}
	}
	return conn.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
}

// run answers a command, or returns the stream that it asks for.
func (s *Server) run(conn *pgserver.Conn, text string) (*stream, error) {
	command, err := protocol.ParseCommand(text)
	if err != nil {
		return nil, err
	}
	layout, timeline, err := identify(s.settings.WALDir)
	if err != nil {
		return nil, pgserver.Errorf("58030", "%v", err)
	}
	if command.Verb == protocol.IdentifySystem { // with no position: the tap cannot know what is flushed
		return nil, conn.SendRows(
			[]pgserver.Column{pgserver.Text("systemid"), pgserver.Int8("timeline"), pgserver.Text("xlogpos"), pgserver.Text("dbname")},
			[][]any{{layout.SystemID, timeline, "0/0", nil}}, string(command.Verb))
	}
	window, _ := strconv.ParseInt(conn.Params[protocol.ParamWindow], 10, 32) // none, for a stock client
	if command.Verb != protocol.StartReplication || window <= 0 {
		return nil, errNotAProxy
	}
	if command.Timeline != 0 {
		timeline = command.Timeline
	}
	return s.newStream(conn, &segments{dir: s.settings.WALDir, layout: layout, timeline: timeline}, command.Start, window)
}
