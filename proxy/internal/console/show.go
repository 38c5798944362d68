package console

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/iostat"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
)

// showClients lists the streams, as /status has them, and then every other session.
func (c *Console) showClients() table {
	clients := c.Status().Clients
	streams := map[uint32]bool{}
	for _, client := range clients {
		streams[client.ID] = true
	}
	for _, conn := range c.Sessions() {
		if !streams[conn.ID] {
			clients = append(clients, sessionStatus(conn))
		}
	}
	return tabulate(clients, describeClient)
}

// sessionStatus describes a session apart from any stream.
func sessionStatus(conn *pgserver.Conn) status.Client {
	return status.Client{
		ID:              conn.ID,
		ApplicationName: conn.ApplicationName(),
		User:            conn.User.Name,
		Address:         conn.Address(),
		TLS:             conn.Encrypted(),
		Since:           conn.Since(),
		State:           cmp.Or(conn.Activity(), status.Idle),
	}
}

func describeClient(c status.Client) record {
	flushBytes, flushSeconds := lagCells(c.FlushLag)
	replayBytes, replaySeconds := lagCells(c.ReplayLag)
	return record{
		{"id", c.ID},
		{"application_name", c.ApplicationName},
		{"user", c.User},
		{"address", c.Address},
		{"tls", c.TLS},
		{"since", c.Since},
		{"state", c.State},
		{"synchronous", c.Synchronous},
		{"early", c.Early},
		{"slot", c.Slot},
		{"timeline", nullable{c.Timeline, c.Timeline == 0}},
		{"sent_lsn", c.Sent},
		{"write_lsn", c.Write},
		{"flush_lsn", c.Flush},
		{"replay_lsn", c.Replay},
		{"flush_lag_bytes", flushBytes},
		{"flush_lag_seconds", flushSeconds},
		{"replay_lag_bytes", replayBytes},
		{"replay_lag_seconds", replaySeconds},
		{"xmin", transactionID(c.Xmin)},
		{"catalog_xmin", transactionID(c.CatalogXmin)},
		{"memory_bytes", c.MemoryBytes},
		{"disk_bytes", c.DiskBytes},
	}
}

func lagCells(lag *status.Lag) (bytes, seconds nullable) {
	known := cmp.Or(lag, &status.Lag{})
	return nullable{value: known.Bytes, null: lag == nil}, nullable{value: known.Seconds, null: lag == nil}
}

func (c *Console) showSlots() table { return tabulate(c.Status().Slots, describeSlot) }

func describeSlot(slot status.Slot) record {
	return record{
		{"name", slot.Name},
		{"active", slot.Active},
		{"temporary", slot.Temporary},
		{"invalidated", slot.Invalidated},
		{"restart_lsn", slot.Restart},
		{"retained_bytes", slot.RetainedBytes},
		{"xmin", transactionID(slot.Xmin)},
		{"catalog_xmin", transactionID(slot.CatalogXmin)},
		{"inactive_since", slot.InactiveSince},
		{"active_on", nullable{slot.ActiveOn, slot.ActiveOn == ""}},
	}
}

func (c *Console) showUpstream() table {
	doc := c.Status()
	return oneRow(record{
		{"state", doc.Upstream.State},
		{"host", doc.Upstream.Host},
		{"slot", doc.Upstream.Slot},
		{"since", doc.Upstream.Since},
		{"error", doc.Upstream.Error},
		{"timeline", doc.Timeline},
		{"received_lsn", doc.Received},
		{"durable_lsn", doc.Durable},
		{"confirmed_lsn", doc.Confirmed},
		{"acknowledged_lsn", doc.Acknowledged},
		{"oldest_lsn", doc.Oldest},
		{"lost_commits", doc.LostCommits},
		{"tap_state", doc.Tap.State},
		{"tap_error", doc.Tap.Error},
		{"quorum", doc.Quorum.Rule},
		{"quorum_met", doc.Quorum.Met},
		{"xmin", transactionID(doc.Feedback.Xmin)},
		{"catalog_xmin", transactionID(doc.Feedback.CatalogXmin)},
	})
}

func (c *Console) showIO() table {
	return tabulate(c.Store.IO.Rows(), func(row iostat.Row) record {
		return record{
			{"who", row.Who},
			{"op", row.Op},
			{"source", row.Source},
			{"count", row.Count},
			{"bytes", row.Bytes},
			{"seconds", row.Seconds},
		}
	})
}

func (c *Console) showConfig() table {
	pending := c.Status().Reload.RestartKeys
	return tabulate(c.Settings.Get().Settings(), func(setting config.Setting) record {
		return record{
			{"key", setting.Key},
			{"value", setting.Value},
			{"default", setting.Default},
			{"reloadable", setting.Reloadable},
			{"pending_restart", slices.Contains(pending, setting.Key)},
		}
	})
}

func (c *Console) showHelp() table {
	return tabulate(c.commands(context.Background(), nil), func(c command) record {
		return record{{"command", strings.TrimSpace(c.name + " " + c.arguments)}, {"description", c.help}}
	})
}

func (c *Console) showStatus(context.Context, []string) (table, error) { return statusRow(c.Status()) }

func (c *Console) showFreshStatus(ctx context.Context, _ []string) (table, error) {
	return statusRow(c.FreshStatus(ctx))
}

func statusRow(doc status.Proxy) (table, error) {
	text, err := json.MarshalIndent(doc, "", "  ")
	return oneRow(record{{"status", text}}), err
}
