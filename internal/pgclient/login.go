package pgclient

import (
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
	return config, nil
}
