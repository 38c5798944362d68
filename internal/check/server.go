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
	// refusal is why the proxy would not follow it.
	refusal error
	conn    *pgclient.Conn
	config  *pgconn.Config

	// sql stays nil for a role that may only replicate, and sqlErr says why.
	sql    *pgclient.Conn
	sqlErr error
}

func (s *server) connect(ctx context.Context, conninfo connstring.Conninfo) (err error) {
	params := map[string]string{"application_name": applicationName}
	s.config, err = pgclient.ReplicationConfig(conninfo, s.host, params)
	if err != nil {
		return err
	}
	s.conn, err = pgclient.Connect(ctx, s.host, s.config)
	if err != nil {
		return err
	}
	s.Candidate, err = lineage.Examine(ctx, s.conn)
	return err
}

// isProxy reports another walproxy, which has none of PostgreSQL's settings or catalogs.
func (s *server) isProxy() bool { return s.conn.Role() == "proxy" }

// query fails with sqlErr for a role that cannot run SQL.
func (s *server) query(ctx context.Context, sql string) ([][]string, error) {
	if s.sql == nil {
		return nil, s.sqlErr
	}
	return s.sql.Query(ctx, sql)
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
