// Package pgclient is walproxy's side of every connection that it opens: to a
// PostgreSQL server, another proxy or a tap. It runs commands and carries the stream.
package pgclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/socket"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

const (
	// connectTimeout applies without connect_timeout. It is short so that one
	// silent host does not hide a promotion on another.
	connectTimeout = 3 * time.Second
	// maxMessage admits a long history file or a piece of a base backup.
	maxMessage = 16 << 20
	// standbyDatabase is the one that a standby names, whatever its conninfo says.
	standbyDatabase = "replication"
)

// ProbeName is the application_name of a login that only asks, and reports no position.
const ProbeName = "walproxy probe"

// Conn is a connection between commands: for physical replication, or for SQL.
type Conn struct {
	*pgconn.PgConn
	Host connstring.Host
	// prelude goes before each Query.
	prelude string
	// hotStandby is in_hot_standby as the server itself has shown it, or empty.
	hotStandby string
}

// ReplicationConfig is Config for a physical replication connection.
func ReplicationConfig(c connstring.Conninfo, host connstring.Host, params map[string]string) (*pgconn.Config, error) {
	config, err := c.With("dbname", standbyDatabase).Config(host) // as a standby looks it up in the password file
	if err != nil {
		return nil, err
	}
	if database := c.Database(); database != "" { // PostgreSQL ignores it, and a pooler routes by it
		config.Database = database
		if config.Password == "" {
			config, err = c.Config(host)
		}
	}
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["replication"] = "true"
	config.MaxProtocolMessageBodyLen = maxMessage
	config.DialFunc = socket.Detachable(config.DialFunc)
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	config.LookupFunc = lookUpWanted(config, host, c.Target())
	maps.Copy(config.RuntimeParams, params)
	return config, nil
}

// Dial opens a physical replication connection, with more startup parameters.
// Those that only a walproxy understands are left out for a host that rejects them.
func Dial(ctx context.Context, c connstring.Conninfo, host connstring.Host, params map[string]string) (*Conn, error) {
	config, err := ReplicationConfig(c, host, params)
	if err != nil {
		return nil, err
	}
	conn, _, err := connectOrOmit(ctx, host, config,
		protocol.ParamWindow, protocol.ParamCompression, protocol.ParamAhead)
	return conn, err
}

// DialTap is Dial for a tap, which takes the password that is used for its primary.
func DialTap(
	ctx context.Context, c connstring.Conninfo, tap, primary connstring.Host, params map[string]string,
) (*Conn, error) {
	config, err := ReplicationConfig(c, primary, nil)
	if err != nil {
		return nil, err
	}
	conn, err := Dial(ctx, c.With("password", config.Password).With("target_session_attrs", "any"), tap, params)
	if err == nil && conn.Role() != "tap" {
		conn.Close()
		return nil, fmt.Errorf("%s is not a walproxy tap", tap)
	}
	return conn, err
}

// Connect is Dial for a config that the caller has adjusted.
func Connect(ctx context.Context, host connstring.Host, config *pgconn.Config) (*Conn, error) {
	conn, err := connect(ctx, host, config)
	return conn, explain(host, err)
}

func connect(ctx context.Context, host connstring.Host, config *pgconn.Config) (*Conn, error) {
	isPhysical := config.RuntimeParams["replication"] == "true"
	session, err := pgconn.ConnectConfig(ctx, withLibpqPassword(config))
	if isPhysical && config.Database != standbyDatabase && lacksDatabase(err) {
		config = config.Copy()
		config.Database = standbyDatabase
		session, err = pgconn.ConnectConfig(ctx, withLibpqPassword(config))
	}
	if err != nil {
		return nil, err
	}
	conn := &Conn{PgConn: session, Host: host}
	isPostgreSQL := conn.Role() == "" && conn.ParameterStatus("server_version") != ""
	if isPhysical && isPostgreSQL {
		if err := conn.askIfInRecovery(ctx); err != nil {
			conn.Close()
			return nil, err
		}
	}
	return conn, nil
}

// explain keeps the most telling part of a failure to connect, or of nil.
func explain(host connstring.Host, err error) error {
	if err == nil {
		return nil
	}
	var refusal *pgconn.PgError
	if errors.As(err, &refusal) { // more telling than the list of attempts
		err = refusal
	} else if cause := errors.Unwrap(err); cause != nil {
		attempts := strings.Split(cause.Error(), "\n")
		err = errors.New(attempts[len(attempts)-1])
	}
	return fmt.Errorf("cannot connect to %s: %w", host, err)
}

// Close says goodbye without waiting long for a dead peer.
func (c *Conn) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.PgConn.Close(ctx) // the connection is gone either way
}

// Role is "proxy" or "tap" for walproxy, and empty for PostgreSQL.
func (c *Conn) Role() string { return c.ParameterStatus(protocol.ParamRole) }

// InRecovery reports a standby, or a proxy that has lost its own upstream.
func (c *Conn) InRecovery() bool {
	return cmp.Or(c.hotStandby, c.ParameterStatus("in_hot_standby")) == "on"
}

// Meets returns a connstring.ErrUnwanted unless the host is of the kind that a target asks for.
func (c *Conn) Meets(target connstring.Target) error {
	return target.Judge(c.Host, c.InRecovery(), c.ParameterStatus("default_transaction_read_only") == "on")
}

// HasCode reports whether err is the server's error with a SQLSTATE.
func HasCode(err error, code string) bool {
	var refusal *pgconn.PgError
	return errors.As(err, &refusal) && refusal.Code == code
}

// IsRefusal reports whether err is the server's, and not the network's.
func IsRefusal(err error) bool { return errors.As(err, new(*pgconn.PgError)) }

// Row runs a replication command that returns one row of at least so many
// columns, since newer servers add some. NULL is nil.
func (c *Conn) Row(ctx context.Context, command string, columns int) ([][]byte, error) {
	var row [][]byte
	rows := 0
	results := c.Exec(ctx, command)
	for results.NextResult() {
		for reader := results.ResultReader(); reader.NextRow(); rows++ {
			row = row[:0]
			for _, value := range reader.Values() {
				row = append(row, append(value[:0:0], value...))
			}
		}
	}
	if err := results.Close(); err != nil {
		return nil, fmt.Errorf("%s: %w", command, err)
	}
	if rows != 1 || len(row) < columns {
		return nil, fmt.Errorf("%s: expected one row of %d columns", command, columns)
	}
	return row, nil
}

// Identity is what a server says of its WAL.
type Identity struct {
	SystemID uint64
	History  wal.History
	Flushed  pglogrepl.LSN
}

// Identify runs IDENTIFY_SYSTEM. The history has no ancestors until ReadHistory.
func (c *Conn) Identify(ctx context.Context) (Identity, error) {
	row, err := c.Row(ctx, "IDENTIFY_SYSTEM", 3)
	if err != nil {
		return Identity{}, err
	}
	systemID, idErr := strconv.ParseUint(string(row[0]), 10, 64)
	timeline, timelineErr := strconv.ParseUint(string(row[1]), 10, 32)
	flushed, lsnErr := wal.ParseLSN(string(row[2]))
	if errors.Join(idErr, timelineErr, lsnErr) != nil || timeline == 0 {
		return Identity{}, errors.New("IDENTIFY_SYSTEM: the reply is malformed")
	}
	return Identity{systemID, wal.History{Timeline: uint32(timeline)}, flushed}, nil
}

// HistoryFile returns a timeline's history file, or nil if the server has none.
func (c *Conn) HistoryFile(ctx context.Context, timeline uint32) ([]byte, error) {
	if timeline == 1 {
		return nil, nil
	}
	row, err := c.Row(ctx, fmt.Sprintf("TIMELINE_HISTORY %d", timeline), 2)
	if HasCode(err, pgerrcode.UndefinedFile) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return row[1], nil
}

// ReadHistory returns a timeline with its ancestors.
func (c *Conn) ReadHistory(ctx context.Context, timeline uint32) (wal.History, error) {
	content, err := c.HistoryFile(ctx, timeline)
	if err != nil {
		return wal.History{}, err
	}
	return wal.ParseHistory(timeline, content)
}

// HistoryFiles returns those that the server has after one timeline and up to
// another. Standbys ask for every number, ancestor or not.
func (c *Conn) HistoryFiles(ctx context.Context, after, upTo uint32) (map[uint32][]byte, error) {
	const most = 4096 // timelines may be numbered with wide gaps
	files := map[uint32][]byte{}
	for timeline := upTo; timeline > after && upTo-timeline < most; timeline-- {
		content, err := c.HistoryFile(ctx, timeline)
		if err != nil {
			return nil, err
		}
		if content != nil {
			files[timeline] = content
		}
	}
	return files, nil
}

// Show returns a setting.
func (c *Conn) Show(ctx context.Context, name string) (string, error) {
	row, err := c.Row(ctx, "SHOW "+name, 1)
	if err != nil {
		return "", err
	}
	return string(row[0]), nil
}
