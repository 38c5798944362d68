package console

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
)

// disconnect returns only once the clients are gone, which lets a script go on to drop their slots.
func (c *Console) disconnect(ctx context.Context, arguments []string) (table, error) {
	chosen := chooseClients(c.Clients.All(), arguments[0])
	if len(chosen) == 0 {
		return table{}, &pgserver.Error{
			Code:    pgerrcode.UndefinedObject,
			Message: "no client has the id or application_name " + consoleproto.Quote(arguments[0]),
			Hint:    "SHOW CLIENTS lists them.",
		}
	}
	var ended []status.Client
	for _, client := range chosen {
		ended = append(ended, client.Status())
		client.Logger.Warn("disconnecting a client: an admin asked for it")
		client.Disconnect(pgserver.ErrShutdown)
	}
	for _, client := range chosen {
		for slices.Contains(c.Clients.All(), client) || c.Slots.InUseBy(client.Conn.ID) {
			if !backoff.Sleep(ctx, 5*time.Millisecond) {
				return table{}, context.Cause(ctx)
			}
		}
	}
	return tabulate(ended, func(c status.Client) record {
		return record{{"id", c.ID}, {"application_name", c.ApplicationName}, {"address", c.Address}}
	}), nil
}

func chooseClients(all []*fanout.Client, idOrName string) (named []*fanout.Client) {
	for _, client := range all {
		if strconv.FormatUint(uint64(client.Conn.ID), 10) == idOrName {
			return []*fanout.Client{client}
		}
		if client.Conn.ApplicationName() == idOrName {
			named = append(named, client)
		}
	}
	return named
}
