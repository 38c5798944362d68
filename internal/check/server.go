package check

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
)

const (
	applicationName = "walproxy check"
	defaultDatabase = "postgres"
)

// server is one host of upstream.conninfo.
type server struct {
	host connstring.Host
	// err is why the host could not be identified. Without it, the rest is set.
	err error
	lineage.Candidate
	conn   *pgclient.Conn
	config *pgconn.Config

	// sql stays nil for a role that may only replicate, and sqlErr says why.
	sql    *pgclient.Conn
	sqlErr error
}

func (s *server) connect(ctx context.Context, conninfo connstring.Conninfo) (err error) {
	if s.config, err = pgclient.ReplicationConfig(conninfo, s.host, map[string]string{"application_name": applicationName}); err != nil {
		return err
	}
	if s.conn, err = pgclient.Connect(ctx, s.host, s.config); err != nil {
		return err
	}
	s.Candidate, err = lineage.Examine(ctx, s.conn)
	return err
}

// isProxy reports another walproxy, which has none of PostgreSQL's settings or catalogs.
func (s *server) isProxy() bool { return s.conn.Role() == "proxy" }

// connectSQL logs in as the proxy's own role, to the conninfo's database if it names one.
func (s *server) connectSQL(ctx context.Context, conninfo connstring.Conninfo) {
	config, err := conninfo.Config(s.host)
	if err != nil {
		s.sqlErr = err
		return
	}
	plain := s.config.Copy() // the password file may have a line for replication alone
	delete(plain.RuntimeParams, "replication")
	plain.RuntimeParams["search_path"] = "pg_catalog"
	if plain.Database = config.Database; plain.Database == "" || plain.Database == "replication" {
		plain.Database = defaultDatabase
	}
	s.sql, s.sqlErr = pgclient.Connect(ctx, s.host, plain)
}

// query returns the rows of an SQL statement.
func (s *server) query(ctx context.Context, statement string, arguments ...string) ([][]string, error) {
	if s.sql == nil {
		return nil, s.sqlErr
	}
	var values [][]byte
	for _, argument := range arguments {
		values = append(values, []byte(argument))
	}
	result := s.sql.ExecParams(ctx, statement, values, nil, nil, nil).Read()
	rows := make([][]string, len(result.Rows))
	for i, row := range result.Rows {
		for _, value := range row {
			rows[i] = append(rows[i], string(value))
		}
	}
	return rows, result.Err
}

func (s *server) close() {
	for _, conn := range []*pgclient.Conn{s.conn, s.sql} {
		if conn != nil {
			conn.Close()
		}
	}
}

// show reads one of the primary's settings, or reports why it cannot.
func (in *inspection) show(ctx context.Context, name string) (string, bool) {
	value, err := in.primary.conn.Show(ctx, name)
	if err != nil {
		in.warn("not checked: %v", err)
	}
	return value, err == nil
}
