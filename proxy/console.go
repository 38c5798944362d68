package proxy

import (
	"context"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/protocol"
)

// consoleCommand is one thing that an admin can ask for.
type consoleCommand struct {
	// name is its keywords, in upper case.
	name string
	// arguments names what follows them; those in brackets may be left out.
	arguments string
	help      string
	run       func(ctx context.Context, s *Server, arguments []string) (table, error)
}

// table is a command's result. It may have no columns.
type table struct {
	columns []pgserver.Column
	rows    [][]any
}

// consoleCommands are added to by each file that defines some.
var consoleCommands []consoleCommand

// listenConsole opens the Unix socket in data_dir. The caller holds the directory's lock.
func (s *Server) listenConsole(ctx context.Context) (net.Listener, error) {
	return consoleproto.Listen(ctx, string(s.dir))
}

func (s *Server) serveConsole(ctx context.Context, conn *pgserver.Conn) error {
	if !conn.User.Admin {
		return pgserver.Errorf("42501", "permission denied for the console: user %q does not have admin: true", conn.User.Name)
	}
	parameters := map[string]string{
		"client_encoding": "UTF8", "server_encoding": "UTF8", "standard_conforming_strings": "on", "DateStyle": "ISO, MDY", protocol.ParamRole: "proxy",
	}
	if known := s.cluster.Load(); known != nil { // without it, psql warns of an ancient server
		parameters["server_version"] = known.Settings["server_version"]
	}
	if err := conn.Ready(parameters); err != nil {
		return sendFailed(err)
	}
	return serveQueries(ctx, conn, func(ctx context.Context, text string) error {
		if user, _ := s.front.User(conn.User.Name); !conn.Local && !user.Admin {
			return hangUp{error: pgserver.Errorf("42501", "user %q is no longer an admin", conn.User.Name)}
		}
		return s.consoleQuery(ctx, conn, text)
	})
}

func (s *Server) consoleQuery(ctx context.Context, conn *pgserver.Conn, text string) error {
	words, err := consoleproto.Split(text)
	if err != nil {
		return pgserver.Errorf("42601", "%v", err)
	}
	if len(words) == 0 {
		return sendFailed(conn.Send(&pgproto3.EmptyQueryResponse{}))
	}
	command, arguments, err := findConsoleCommand(words)
	if err != nil {
		return err
	}
	result, err := command.run(ctx, s, arguments)
	if err != nil {
		return err
	}
	tag, _, _ := strings.Cut(command.name, " ")
	if result.columns == nil {
		return sendFailed(conn.Send(&pgproto3.CommandComplete{CommandTag: []byte(tag)}))
	}
	return sendFailed(conn.SendRows(result.columns, result.rows, tag))
}

func findConsoleCommand(words []string) (consoleCommand, []string, error) {
	for _, command := range consoleCommands {
		keywords := strings.Fields(command.name)
		if len(words) < len(keywords) || !slices.EqualFunc(keywords, words[:len(keywords)], strings.EqualFold) {
			continue
		}
		arguments, most := words[len(keywords):], len(strings.Fields(command.arguments))
		if len(arguments) > most || len(arguments) < most-strings.Count(command.arguments, "[") {
			return command, nil, pgserver.Errorf("42601", "usage: %s %s", command.name, command.arguments)
		}
		return command, arguments, nil
	}
	return consoleCommand{}, nil, &pgserver.Error{
		Code: "42601", Message: "unknown console command " + consoleproto.Quote(strings.Join(words[:min(2, len(words))], " ")), Hint: "SHOW HELP lists the commands.",
	}
}
