package console

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// command is one thing that an admin can ask for.
type command struct {
	// name is its keywords, in upper case.
	name string
	// arguments names what follows them; those in brackets may be left out.
	arguments string
	run       action
	help      string
}

type action func(ctx context.Context, arguments []string) (table, error)

// commands is every command, in the order of SHOW HELP. lingering ends with the next one.
func (c *Console) commands(lingering context.Context, asker *pgserver.Conn) []command {
	return []command{
		{"ADVANCE SLOT", "name [lsn]", c.advanceSlot,
			"Move an idle slot forward to a position, or to the end of confirmed WAL"},
		{"CREATE SLOT", "name [lsn]", c.createSlot,
			"Make a slot that keeps WAL from a position, or from the current segment"},
		{"DIGEST", "from_lsn to_lsn", c.withLog(c.digest),
			"Sum up a range of WAL; for walproxy handover"},
		{"DISCONNECT", "client", c.disconnect(asker),
			"End the session with this id, or else every one with this application_name"},
		{"DROP SLOT", "name", c.dropSlot,
			"Remove an idle slot"},
		{"FENCE", "timeline [ballot]", c.withLog(c.fence),
			"Leave the upstream, and acknowledge nothing until a promotion; for walproxy handover"},
		{"IMPORT SLOT", "name lsn xmin catalog_xmin", c.importSlot,
			"Make a slot keep at least this WAL and these rows; 0/0 and 0 keep nothing"},
		{"JOIN", "[FORCE]", c.withLog(c.join),
			"Make a learner a full member at once; with FORCE, set aside a log that cannot go on"},
		{"KNOCK", "application_name", c.knock(lingering),
			"Log in to each upstream host under a name, until the next command; for walproxy handover"},
		{"RELEASE", "application_name end_lsn", c.withLog(c.release),
			"Send the held tail to one standby; for walproxy handover"},
		{"RELOAD", "", c.reload,
			"Read the configuration file again, and list the changed keys that need a restart"},
		{"RESUME", "[FORCE]", c.withLog(c.resume),
			"Lift a handover's fence; with FORCE, drop released WAL or accept lost commits"},
		{"REVOKE", "", c.revoke,
			"Send the held tail to nobody from now on; for walproxy handover"},
		{"SHARE SLOTS", "slots", c.withLog(c.shareSlots),
			"Merge another proxy's slots with these, and return them; for the proxies of a group"},
		{"SHOW CLIENTS", "", view(c.showClients),
			"Every session: those that stream, and then the rest"},
		{"SHOW CONFIG", "", view(c.showConfig),
			"Every setting in force, without secrets"},
		{"SHOW FENCE", "", c.withLog(c.showFence),
			"What a handover would find here"},
		{"SHOW FRESH STATUS", "", c.showFreshStatus,
			"SHOW STATUS, after asking the servers and the other proxies anew"},
		{"SHOW HELP", "", view(c.showHelp),
			"This list"},
		{"SHOW IO", "", view(c.showIO),
			"Reads, writes and flushes since the start"},
		{"SHOW SLOTS", "", view(c.showSlots),
			"The proxy's replication slots"},
		{"SHOW STATUS", "", c.showStatus,
			"The document at /status, as JSON"},
		{"SHOW UPSTREAM", "", view(c.showUpstream),
			"The upstream, the tap, the quorum and the log's positions"},
		{"WITNESS", "before_lsn", c.withLog(c.witness),
			"The range of WAL by which to tell this history from another; for walproxy handover"},
	}
}

// view is an action that takes no arguments and cannot fail.
func view(show func() table) action {
	return func(context.Context, []string) (table, error) { return show(), nil }
}

// withLog is an action that a proxy without a log refuses.
func (c *Console) withLog(run func(context.Context, *store.Log, []string) (table, error)) action {
	return func(ctx context.Context, arguments []string) (table, error) {
		log, err := c.Store.Log()
		if err != nil {
			return table{}, err
		}
		return run(ctx, log, arguments)
	}
}

// find returns the command that words begin with, and the rest of them.
func find(commands []command, words []string) (found command, arguments []string, err error) {
	for _, c := range commands {
		keywords := strings.Fields(c.name)
		if len(words) < len(keywords) || !slices.EqualFunc(keywords, words[:len(keywords)], strings.EqualFold) {
			continue
		}
		arguments = words[len(keywords):]
		most := len(strings.Fields(c.arguments))
		least := most - strings.Count(c.arguments, "[")
		if len(arguments) < least || len(arguments) > most {
			return command{}, nil, pgserver.Errorf(pgerrcode.SyntaxError, "usage: %s %s", c.name, c.arguments)
		}
		return c, arguments, nil
	}
	start := strings.Join(words[:min(2, len(words))], " ")
	return command{}, nil, &pgserver.Error{
		Code:    pgerrcode.SyntaxError,
		Message: "unknown console command " + consoleproto.Quote(start),
		Hint:    "SHOW HELP lists the commands.",
	}
}

func parsePosition(text string) (wal.LSN, error) {
	at, err := wal.ParseLSN(text)
	if err != nil {
		return 0, pgserver.Errorf(pgerrcode.InvalidTextRepresentation,
			"%s is not a position such as 16/B374D848", consoleproto.Quote(text))
	}
	return at, nil
}

func (c *Console) reload(ctx context.Context, _ []string) (table, error) {
	keys, err := c.Reload()
	if err != nil {
		return table{}, &pgserver.Error{
			Code: pgerrcode.ConfigFileError, Message: err.Error(), Hint: "Nothing has changed.",
		}
	}
	_ = awaitEnds(ctx, c.Sessions()) // the reload stands, even if it has ended this session too
	return tabulate(keys, func(key string) record { return record{{"needs_restart", key}} }), nil
}
