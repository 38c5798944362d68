// Package console is how the command line reaches a running proxy's console,
// and the word syntax that both sides share.
package console

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/protocol"
)

const (
	// Database is the name that selects the console.
	Database = "walproxy"
	// SocketName is the console's socket in data_dir, named so that `psql -h data_dir` finds it.
	SocketName = ".s.PGSQL.5432"

	maxMessage = 16 << 20
)

// atSocket calls use with a name for the socket in dir that fits a socket address, however long dir is.
func atSocket[T any](dir string, use func(path string) (T, error)) (result T, err error) {
	handle, err := os.Open(dir)
	if err != nil {
		return result, err
	}
	defer handle.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), SocketName))
}

// Listen opens the socket in a data directory, for its owner alone.
func Listen(ctx context.Context, dir string) (net.Listener, error) {
	return atSocket(dir, func(path string) (net.Listener, error) {
		config := net.ListenConfig{Control: ownerOnly}
		listener, err := config.Listen(ctx, "unix", path)
		if err != nil {
			return nil, fmt.Errorf("console socket in %s: %w", dir, err)
		}
		listener.(*net.UnixListener).SetUnlinkOnClose(false) // by then the name means something else
		return listener, nil
	})
}

// Client is a console connection.
type Client struct{ conn *pgconn.PgConn }

// DialLocal connects through the socket in a data directory.
func DialLocal(ctx context.Context, dir string) (*Client, error) {
	config, err := pgconn.ParseConfig("host=/ port=5432 user=walproxy sslmode=disable channel_binding=disable target_session_attrs=any")
	if err != nil {
		return nil, err
	}
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return atSocket(dir, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
	}
	client, err := dial(ctx, connstring.Host{Name: dir, Port: 5432}, config)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the proxy of data_dir %s; is it running, and does this user own it? %w", dir, err)
	}
	return client, nil
}

// Dial connects to the one host of a conninfo, as an admin.
func Dial(ctx context.Context, conninfo connstring.Conninfo) (*Client, error) {
	host, err := conninfo.OnlyHost()
	if err != nil {
		return nil, err
	}
	config, err := conninfo.With("dbname", Database).Config(host)
	if err != nil {
		return nil, err
	}
	return dial(ctx, host, config)
}

func dial(ctx context.Context, host connstring.Host, config *pgconn.Config) (*Client, error) {
	config.Database, config.MaxProtocolMessageBodyLen = Database, maxMessage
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
		command += " " + Quote(fmt.Sprint(argument))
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

// Quote makes text one word.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// Split cuts a command into words. Single or double quotes hold a word together,
// and a doubled quote stands for itself.
func Split(text string) ([]string, error) {
	var words []string
	for {
		text = strings.TrimSpace(text)
		if strings.Trim(text, "; \t\r\n") == "" {
			return words, nil
		}
		quote := text[:1]
		if quote == ";" {
			return nil, errors.New("send one command at a time")
		}
		if quote != "'" && quote != `"` {
			end := strings.IndexAny(text+" ", "; \t\r\n")
			words, text = append(words, text[:end]), text[end:]
			continue
		}
		var parts []string
		for strings.HasPrefix(text, quote) {
			part, rest, closed := strings.Cut(text[1:], quote)
			if !closed {
				return nil, errors.New("unterminated quoted string")
			}
			parts, text = append(parts, part), rest
		}
		words = append(words, strings.Join(parts, quote))
	}
}

// ownerOnly sets the mode that the socket's file is created with.
func ownerOnly(_, _ string, raw syscall.RawConn) error {
	var chmodErr error
	err := raw.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmodErr)
}
