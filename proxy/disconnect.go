package proxy

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
)

func init() {
	consoleCommands = append(consoleCommands, consoleCommand{
		name: "DISCONNECT", arguments: "client", help: "End the stream with this id, or else every one with this application_name", run: disconnectCommand,
	})
}

func disconnectCommand(ctx context.Context, s *Server, arguments []string) (table, error) {
	chosen := chooseStreams(s.streams.all(), arguments[0])
	if len(chosen) == 0 {
		return table{}, &pgserver.Error{
			Code: "42704", Message: "no client has the id or application_name " + consoleproto.Quote(arguments[0]), Hint: "SHOW CLIENTS lists them.",
		}
	}
	var clients []status.Client
	for _, stream := range chosen {
		clients = append(clients, stream.status())
		stream.clientLog.Warn("disconnecting a client: an admin asked for it")
		stream.disconnect(errShutdown)
	}
	// Returning only once they are gone lets a script go on to drop their slots.
	for _, stream := range chosen {
		for slices.Contains(s.streams.all(), stream) || s.slots.inUseBy(stream.conn.ID) {
			if !s.sleep(ctx, 5*time.Millisecond) {
				return table{}, context.Cause(ctx)
			}
		}
	}
	return tabulate(clients, func(c status.Client) record {
		return record{{"id", c.ID}, {"application_name", c.ApplicationName}, {"address", c.Address}}
	}), nil
}

func chooseStreams(all []*stream, client string) (named []*stream) {
	for _, s := range all {
		if strconv.FormatUint(uint64(s.conn.ID), 10) == client {
			return []*stream{s}
		}
		if s.name == client {
			named = append(named, s)
		}
	}
	return named
}
