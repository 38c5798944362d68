// Package consoleclient is how the command line reaches a running proxy's console.
package consoleclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/protocol"
)

const maxMessage = 16 << 20

// Client is a console connection.
type Client struct{ conn *pgconn.PgConn }

// DialLocal connects through the socket in a data directory.
func DialLocal(ctx context.Context, dir string) (*Client, error) {
	config, err := pgconn.ParseConfig(
		"host=/ port=5432 user=walproxy sslmode=disable channel_binding=disable target_session_attrs=any")
	if err != nil {
		return nil, err
	}
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return consoleproto.Dial(ctx, dir)
	}
	client, err := dial(ctx, connstring.Host{Name: dir, Port: 5432}, config)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the proxy of data_dir %s; is it running, and does this user own it? %w",
			dir, err)
	}
	return client, nil
}

// Dial connects to the one host of a conninfo, as an admin.
func Dial(ctx context.Context, conninfo connstring.Conninfo) (*Client, error) {
	host, err := conninfo.OnlyHost()
	if err != nil {
		return nil, err
	}
	config, err := conninfo.With("dbname", consoleproto.Database).Config(host)
	if err != nil {
		return nil, err
	}
	return dial(ctx, host, config)
}

func dial(ctx context.Context, host connstring.Host, config *pgconn.Config) (*Client, error) {
	config.Database = consoleproto.Database
	config.MaxProtocolMessageBodyLen = maxMessage
	conn, err := pgclient.Connect(ctx, host, config)
	if err != nil {
		return nil, err
	}
	if conn.ParameterStatus(protocol.ParamRole) != "proxy" {
		conn.Close()
		return nil, fmt.Errorf("%s is not a walproxy", host)
	}
	return &Client{conn.PgConn}, nil
}

// refusal words the proxy's error for a terminal.
type refusal struct{ cause *pgconn.PgError }

func (r refusal) Error() string { return strings.TrimSpace(r.cause.Message + "\n" + r.cause.Hint) }

func (r refusal) Unwrap() error { return r.cause }

// Row is one row of a result, by column name.
type Row map[string]string

// Run sends a command's keywords and its arguments, which it quotes.
func (c *Client) Run(ctx context.Context, command string, arguments ...any) ([]Row, error) {
	for _, argument := range arguments {
		command += " " + consoleproto.Quote(fmt.Sprint(argument))
	}
	results, err := c.conn.Exec(ctx, command).ReadAll()
	if refused := new(pgconn.PgError); errors.As(err, &refused) {
		err = refusal{refused}
	}
	var rows []Row
	for _, result := range results {
		for _, values := range result.Rows {
			row := Row{}
			for i, value := range values[:min(len(values), len(result.FieldDescriptions))] {
				row[result.FieldDescriptions[i].Name] = string(value)
			}
			rows = append(rows, row)
		}
	}
	return rows, err
}

// Close ends the connection.
func (c *Client) Close() { (&pgclient.Conn{PgConn: c.conn}).Close() }
