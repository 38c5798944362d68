package pgclient

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/connstring"
)

// connectOrOmit is Connect, but logs in again without some startup parameters
// if the host rejects them, as a pooler such as PgBouncer does. It changes config then.
func connectOrOmit(
	ctx context.Context, host connstring.Host, config *pgconn.Config, optional ...string,
) (conn *Conn, omitted bool, err error) {
	optional = slices.DeleteFunc(slices.Clone(optional), func(name string) bool {
		_, isSent := config.RuntimeParams[name]
		return !isSent
	})
	conn, err = connect(ctx, host, config)
	if len(optional) > 0 && rejectsParams(err, optional) {
		omitted = true
		for _, name := range optional {
			delete(config.RuntimeParams, name)
		}
		conn, err = connect(ctx, host, config)
	}
	return conn, omitted, explain(host, err)
}

// rejectsParams goes by the text of every attempt: PgBouncer has one SQLSTATE for all its refusals.
func rejectsParams(err error, names []string) bool {
	if !IsRefusal(err) {
		return false
	}
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "startup param") ||
		slices.ContainsFunc(names, func(name string) bool { return strings.Contains(text, name) })
}

// lacksDatabase reports a pooler that has no route for the database. It may have one for standbys.
func lacksDatabase(err error) bool {
	return HasCode(err, pgerrcode.InvalidCatalogName) ||
		IsRefusal(err) && strings.Contains(strings.ToLower(err.Error()), "no such database")
}

// askIfInRecovery does not rely on what came with the login. PgBouncer repeats
// what its server said when they first met, even after a promotion.
func (c *Conn) askIfInRecovery(ctx context.Context) (err error) {
	c.hotStandby, err = c.Show(ctx, "in_hot_standby")
	if IsRefusal(err) && !c.IsClosed() { // a server before 14, or something else that relays WAL
		return nil
	}
	return err
}
