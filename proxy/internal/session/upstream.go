package session

import (
	"context"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgserver"
)

// dialUpstream logs in as the proxy's own role, on a client's behalf.
func dialUpstream(
	ctx context.Context, upstream Upstream, conninfo connstring.Conninfo, applicationName string,
) (*pgclient.Conn, error) {
	if upstream.LacksWalsender() {
		return nil, errStreamComesFirst
	}
	host, err := upstream.CurrentHost(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := pgclient.Dial(ctx, conninfo, host, map[string]string{"application_name": applicationName})
	if err != nil {
		return nil, err
	}
	if err := upstream.CanFollow(ctx, conn); err != nil { // a backup of another history could not follow this proxy
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// dialForBackup is dialUpstream for a connection that lasts.
func dialForBackup(ctx context.Context, upstream Upstream, conninfo connstring.Conninfo) (*pgclient.Conn, error) {
	conn, err := dialUpstream(ctx, upstream, conninfo, backupName)
	if err != nil {
		return nil, err
	}
	if err := giveWay(ctx, upstream); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// needsUpstream words a failure to use the upstream, unless the command was ended first.
func needsUpstream(command context.Context, err error) error {
	if command.Err() != nil {
		return context.Cause(command)
	}
	return pgserver.Errorf(pgerrcode.ConnectionFailure,
		"this command needs the upstream, which cannot be used: %v", err)
}
