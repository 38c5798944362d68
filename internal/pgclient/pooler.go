package pgclient

import (
	"context"
	"errors"
	"slices"
	"strings"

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
	if !errors.As(err, new(*pgconn.PgError)) {
		return false
	}
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "startup param") ||
		slices.ContainsFunc(names, func(name string) bool { return strings.Contains(text, name) })
}
