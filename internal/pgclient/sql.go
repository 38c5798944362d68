package pgclient

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/connstring"
)

// SQLOptions shape a connection for SQL.
type SQLOptions struct {
	// DefaultDatabase serves a conninfo that was written for replication, and so
	// names no real database. If it is empty, the conninfo is taken as it is.
	DefaultDatabase string
	// MaxMessage is the largest message that the server may send. Zero is 16 MB.
	MaxMessage int
	// Params are startup parameters, which override the conninfo's.
	Params map[string]string
}

// SQLConfig returns the settings that Connect needs to run SQL as the conninfo's own user.
func SQLConfig(c connstring.Conninfo, host connstring.Host, options SQLOptions) (*pgconn.Config, error) {
	config, err := c.Config(host)
	if err != nil {
		return nil, err
	}
	if options.DefaultDatabase != "" && (config.Database == "" || config.Database == standbyDatabase) {
		// The database also selects a line of the password file, so start again.
		config, err = c.With("dbname", options.DefaultDatabase).Config(host)
		if err != nil {
			return nil, err
		}
	}
	maps.Copy(config.RuntimeParams, options.Params)
	config.MaxProtocolMessageBodyLen = cmp.Or(options.MaxMessage, maxMessage)
	return config, nil
}

// DialSQL logs in for SQL with a conninfo that was written for replication: to its database, if it names one.
func DialSQL(ctx context.Context, c connstring.Conninfo, host connstring.Host, applicationName string) (*Conn, error) {
	replication, err := ReplicationConfig(c, host, nil)
	if err != nil {
		return nil, err
	}
	config, err := SQLConfig(c, host, SQLOptions{
		DefaultDatabase: "postgres",
		Params:          map[string]string{"application_name": applicationName, "search_path": "pg_catalog"},
	})
	if err != nil {
		return nil, err
	}
	config.Password = replication.Password // the password file may have a line for replication alone
	config.ConnectTimeout = replication.ConnectTimeout
	config.LookupFunc = replication.LookupFunc
	conn, omitted, err := connectOrOmit(ctx, host, config, "search_path")
	if err == nil && omitted { // a plain SET could pass to the pooler's next client
		conn.prelude = "set local search_path = pg_catalog; "
	}
	return conn, err
}

// Query returns the rows of one or more statements as text, with NULL as "".
// It uses the simple protocol, the only one that a replication connection
// takes. It adds nothing to the server's error: the SQL may contain a password.
func (c *Conn) Query(ctx context.Context, sql string) ([][]string, error) {
	results, err := c.Exec(ctx, c.prelude+sql).ReadAll()
	if err != nil {
		return nil, err
	}
	return asText(results...), nil
}

// QueryRow is Query for a result of exactly one row, with so many columns.
func (c *Conn) QueryRow(ctx context.Context, sql string, columns int) ([]string, error) {
	rows, err := c.Query(ctx, sql)
	if err != nil {
		return nil, err
	}
	return onlyRow(rows, columns)
}

// PreparedRow is QueryRow for a statement without parameters that Prepare has named.
func (c *Conn) PreparedRow(ctx context.Context, name string, columns int) ([]string, error) {
	result := c.ExecPrepared(ctx, name, nil, nil, nil).Read()
	if result.Err != nil {
		return nil, result.Err
	}
	return onlyRow(asText(result), columns)
}

// Literal quotes text for SQL. It relies on standard_conforming_strings.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func asText(results ...*pgconn.Result) [][]string {
	var rows [][]string
	for _, result := range results {
		for _, values := range result.Rows {
			row := make([]string, len(values))
			for i, value := range values {
				row[i] = string(value)
			}
			rows = append(rows, row)
		}
	}
	return rows
}

func onlyRow(rows [][]string, columns int) ([]string, error) {
	if len(rows) != 1 || len(rows[0]) != columns {
		return nil, fmt.Errorf("expected one row of %d columns", columns)
	}
	return rows[0], nil
}
