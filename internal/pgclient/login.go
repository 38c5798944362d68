package pgclient

import (
	"context"
	"maps"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/connstring"
)

// Login is someone other than the conninfo's user.
type Login struct {
	User, Password string
	// Params are startup parameters, "database" among them.
	Params map[string]string
}

// ConfigFor returns the settings for an SQL or logical connection on behalf of
// someone else. It keeps the way to the host and what is asked of the server,
// and nothing that identifies the conninfo's own user or shapes its sessions.
func ConfigFor(c connstring.Conninfo, host connstring.Host, login Login) (*pgconn.Config, error) {
	config, err := ReplicationConfig(c, host, nil)
	if err != nil {
		return nil, err
	}
	config.User = login.User
	config.Password = login.Password
	config.Database = login.Params["database"]
	config.SSLCertMode = "disable"
	config.RuntimeParams = maps.Clone(login.Params)
	KeepOffStandbys(config, c, host)
	return config, nil
}

// KeepOffStandbys makes Connect refuse a standby if the conninfo asks for a primary: its
// address may have moved. That a session is read-only does not count, since a role can make it so.
func KeepOffStandbys(config *pgconn.Config, c connstring.Conninfo, host connstring.Host) {
	if target := c.Target(); target.NeedsPrimary() {
		config.AfterConnect = func(_ context.Context, conn *pgconn.PgConn) error {
			return target.Judge(host, (&Conn{PgConn: conn}).InRecovery(), false)
		}
	}
}
