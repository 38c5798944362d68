package health

import (
	"context"
	"fmt"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
)

// applicationName is one that no synchronous_standby_names lists.
const applicationName = "walproxy health"

// serverVisit is a server, and for a standby the connection to it.
type serverVisit struct {
	Server
	host     connstring.Host
	conn     *pgclient.Conn
	identity pgclient.Identity
}

func (s Survey) conninfo() connstring.Conninfo { return connstring.Conninfo(s.File.Upstream.Conninfo) }

func (s Survey) askServer(ctx context.Context, host connstring.Host) *serverVisit {
	if s.Known != nil && s.Known.Address == host.String() {
		return &serverVisit{Server: *s.Known, host: host}
	}
	v := &serverVisit{Server: Server{Address: host.String()}, host: host}
	conn, err := unlessRefused(s.Refusals, "WAL of "+v.Address, loginPause, func() (*pgclient.Conn, error) {
		return pgclient.Dial(ctx, s.conninfo(), host, map[string]string{"application_name": applicationName})
	})
	if err != nil {
		v.Err = err
		return v
	}
	if err := v.read(ctx, conn); err != nil {
		v.Server = Server{Address: v.Address, Err: err}
	}
	if v.Role == status.RoleStandby {
		v.conn = conn
	} else {
		conn.Close()
	}
	return v
}

// read asks for nothing that a server may lack, such as its ballot, which would put an error in its log.
func (v *serverVisit) read(ctx context.Context, conn *pgclient.Conn) (err error) {
	if conn.Role() == "tap" {
		return fmt.Errorf("it %w", lineage.ErrTap)
	}
	v.identity, err = conn.Identify(ctx)
	if err != nil {
		return err
	}
	v.SystemID = v.identity.SystemID
	v.Timeline = v.identity.History.Timeline
	v.Flushed = status.LSN(v.identity.Flushed)
	switch {
	case conn.Role() == "proxy":
		v.Role = status.RoleProxy
		return nil
	case conn.InRecovery():
		v.Role = status.RoleStandby
		v.identity.History, err = conn.ReadHistory(ctx, v.Timeline)
	default:
		v.Role = status.RolePrimary
	}
	if err != nil {
		return err
	}
	names, err := conn.Show(ctx, "synchronous_standby_names")
	if err != nil {
		return err
	}
	v.Rule, err = quorum.Parse(names)
	if err != nil {
		return fmt.Errorf("its synchronous_standby_names: %w", err)
	}
	v.Level, err = conn.Show(ctx, "synchronous_commit")
	return err
}

// readSenders returns the names in pg_stat_replication, which any role may see. It
// returns nil for a role that may only replicate: the verdict then says what is not known.
func (s Survey) readSenders(ctx context.Context, host connstring.Host) []string {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	conn, err := unlessRefused(s.Refusals, "SQL of "+host.String(), sqlPause, func() (*pgclient.Conn, error) {
		return pgclient.DialSQL(ctx, s.conninfo(), host, applicationName)
	})
	if err != nil {
		return nil
	}
	defer conn.Close()
	rows, err := conn.Query(ctx, "select application_name from pg_stat_replication")
	if err != nil {
		return nil
	}
	names := []string{}
	for _, row := range rows {
		names = append(names, row...)
	}
	return names
}
