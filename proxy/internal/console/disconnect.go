package console

import (
	"context"
	"strconv"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
)

// disconnect returns only once the clients are gone, which lets a script go on to drop their slots.
func (c *Console) disconnect(asker *pgserver.Conn) action {
	return func(ctx context.Context, arguments []string) (table, error) {
		chosen := chooseSessions(c.Sessions(), arguments[0], asker)
		if len(chosen) == 0 {
			return table{}, &pgserver.Error{
				Code:    pgerrcode.UndefinedObject,
				Message: "no client has the id or application_name " + consoleproto.Quote(arguments[0]),
				Hint:    "SHOW CLIENTS lists them.",
			}
		}
		var ended []status.Client
		for _, conn := range chosen {
			ended = append(ended, sessionStatus(conn))
			conn.End(pgserver.ErrShutdown)
		}
		if err := awaitEnds(ctx, chosen); err != nil {
			return table{}, err
		}
		return tabulate(ended, func(c status.Client) record {
			return record{{"id", c.ID}, {"application_name", c.ApplicationName}, {"address", c.Address}}
		}), nil
	}
}

// chooseSessions takes the asker only by its id, since every psql has the same name.
func chooseSessions(all []*pgserver.Conn, idOrName string, asker *pgserver.Conn) (named []*pgserver.Conn) {
	for _, conn := range all {
		if strconv.FormatUint(uint64(conn.ID), 10) == idOrName {
			return []*pgserver.Conn{conn}
		}
		if conn.ApplicationName() == idOrName && conn != asker {
			named = append(named, conn)
		}
	}
	return named
}

// awaitEnds waits for those of the sessions that are being ended.
func awaitEnds(ctx context.Context, sessions []*pgserver.Conn) error {
	for _, conn := range sessions {
		if err := conn.AwaitEnd(ctx); err != nil {
			return err
		}
	}
	return nil
}
