// Package console is the proxy's admin console: the commands that psql and the
// command line send to the database "walproxy", or through the socket in data_dir.
package console

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/slots"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// longestLingering frees the walsenders that KNOCK has taken, if its caller never goes on.
const longestLingering = 10 * time.Second

// Console is what its commands work on. It has no state of its own.
type Console struct {
	Settings *settings.Live
	Store    *store.Store
	Slots    *slots.Table
	Clients  *fanout.Clients
	Handover Handover
	Logger   *zap.Logger

	// Ready returns why the proxy cannot serve yet, or nil.
	Ready  func() error
	Status func() status.Proxy
	Reload func() (restartKeys []string, err error)
	// FreshStatus is Status after a new look at the group.
	FreshStatus func(context.Context) status.Proxy
	// StartAgain sets aside a log that cannot go on. It closes Store, unless it refuses at once.
	StartAgain func(context.Context) (outcome string, err error)
	// Knock is follow.Follower's.
	Knock func(lingering context.Context, name string) (admitted int)
	// Sessions is pgserver.Server's.
	Sessions func() []*pgserver.Conn
}

// Serve serves a client that has logged in, until it leaves. It returns what the client should be told last.
func (c *Console) Serve(ctx context.Context, conn *pgserver.Conn) error {
	if !conn.User.Admin {
		return pgserver.Errorf(pgerrcode.InsufficientPrivilege,
			"permission denied for the console: user %q does not have admin: true", conn.User.Name)
	}
	conn.Require(staysAdmin)
	conn.SetActivity(status.Console)
	if err := conn.Ready(c.parameters()); err != nil {
		return pgserver.SendFailed(err)
	}
	conn.SetMessageLimit(slots.MaxLetter)
	// What a command leaves behind lasts until the next command, or the connection's end.
	endLingering := func() {}
	defer func() { endLingering() }()
	return conn.ServeQueries(ctx, func(query context.Context, text string) error {
		endLingering()
		lingering, cancel := context.WithTimeout(ctx, longestLingering)
		endLingering = cancel
		if c.Store.IsClosed() {
			return pgserver.HangUp(pgserver.Errorf(pgerrcode.AdminShutdown, "the proxy has started again: reconnect"))
		}
		return runCommand(query, conn, c.commands(lingering, conn), text)
	})
}

func staysAdmin(user config.User) error {
	if !user.Admin {
		return pgserver.Errorf(pgerrcode.InsufficientPrivilege, "user %q is no longer an admin", user.Name)
	}
	return nil
}

func (c *Console) parameters() map[string]string {
	parameters := map[string]string{
		"client_encoding":             "UTF8",
		"server_encoding":             "UTF8",
		"standard_conforming_strings": "on",
		"DateStyle":                   "ISO, MDY",
		protocol.ParamRole:            "proxy",
	}
	if cluster := c.Store.Cluster(); cluster != nil { // without it, psql warns of an ancient server
		parameters["server_version"] = cluster.ServerVersion()
	}
	return parameters
}

func runCommand(ctx context.Context, conn *pgserver.Conn, commands []command, text string) error {
	words, err := consoleproto.Split(text)
	if err != nil {
		return pgserver.Errorf(pgerrcode.SyntaxError, "%v", err)
	}
	if len(words) == 0 {
		return pgserver.SendFailed(conn.Send(&pgproto3.EmptyQueryResponse{}))
	}
	command, arguments, err := find(commands, words)
	if err != nil {
		return err
	}
	result, err := command.run(ctx, arguments)
	if err != nil {
		return err
	}
	tag, _, _ := strings.Cut(command.name, " ")
	if result.columns == nil {
		return pgserver.SendFailed(conn.Send(&pgproto3.CommandComplete{CommandTag: []byte(tag)}))
	}
	return pgserver.SendFailed(conn.SendRows(result.columns, result.rows, tag))
}
