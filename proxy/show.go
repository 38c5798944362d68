package proxy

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

func init() {
	for _, view := range []struct {
		name, help string
		show       func(*Server) table
	}{
		{"CLIENTS", "The clients that are streaming", showClients},
		{"SLOTS", "The proxy's replication slots", showSlots},
		{"UPSTREAM", "The upstream, the tap, the quorum and the log's positions", showUpstream},
		{"IO", "Reads, writes and flushes since the start", showIO},
		{"CONFIG", "Every setting in force, without secrets", showConfig},
		{"HELP", "This list", showHelp},
	} {
		consoleCommands = append(consoleCommands, consoleCommand{
			name: "SHOW " + view.name, help: view.help,
			run: func(_ context.Context, s *Server, _ []string) (table, error) { return view.show(s), nil },
		})
	}
	consoleCommands = append(consoleCommands, consoleCommand{name: "SHOW STATUS", help: "The document at /status, as JSON", run: showStatus})
}

func showClients(s *Server) table {
	return tabulate(s.status().Clients, func(c status.Client) record {
		return record{
			{"id", c.ID}, {"application_name", c.ApplicationName}, {"user", c.User}, {"address", c.Address}, {"tls", c.TLS},
			{"since", c.Since}, {"state", c.State}, {"synchronous", c.Synchronous}, {"early", c.Early}, {"slot", c.Slot}, {"timeline", c.Timeline},
			{"sent_lsn", c.Sent}, {"write_lsn", c.Write}, {"flush_lsn", c.Flush}, {"replay_lsn", c.Replay},
			{"flush_lag_bytes", lagBytes{c.FlushLag}}, {"flush_lag_seconds", lagSeconds{c.FlushLag}},
			{"replay_lag_bytes", lagBytes{c.ReplayLag}}, {"replay_lag_seconds", lagSeconds{c.ReplayLag}},
			{"xmin", transactionID(c.Xmin)}, {"catalog_xmin", transactionID(c.CatalogXmin)},
			{"memory_bytes", c.MemoryBytes}, {"disk_bytes", c.DiskBytes},
		}
	})
}

func showSlots(s *Server) table { return slotRows(s.status().Slots) }

func slotRows(slots []status.Slot) table {
	return tabulate(slots, func(slot status.Slot) record {
		return record{
			{"name", slot.Name}, {"active", slot.Active}, {"temporary", slot.Temporary}, {"invalidated", slot.Invalidated},
			{"restart_lsn", slot.Restart}, {"retained_bytes", slot.RetainedBytes},
			{"xmin", transactionID(slot.Xmin)}, {"catalog_xmin", transactionID(slot.CatalogXmin)}, {"inactive_since", slot.InactiveSince},
		}
	})
}

func showUpstream(s *Server) table {
	return tabulate([]status.Proxy{s.status()}, func(doc status.Proxy) record {
		return record{
			{"state", doc.Upstream.State}, {"host", doc.Upstream.Host}, {"slot", doc.Upstream.Slot}, {"since", doc.Upstream.Since}, {"error", doc.Upstream.Error},
			{"timeline", doc.Timeline}, {"received_lsn", doc.Received}, {"durable_lsn", doc.Durable}, {"confirmed_lsn", doc.Confirmed},
			{"acknowledged_lsn", doc.Acknowledged}, {"oldest_lsn", doc.Oldest}, {"lost_commits", doc.LostCommits},
			{"tap_state", doc.Tap.State}, {"tap_error", doc.Tap.Error}, {"quorum", doc.Quorum.Rule}, {"quorum_met", doc.Quorum.Met},
			{"xmin", transactionID(doc.Feedback.Xmin)}, {"catalog_xmin", transactionID(doc.Feedback.CatalogXmin)},
		}
	})
}

func showIO(s *Server) table {
	return tabulate(s.io.Rows(), func(row iostat.Row) record {
		return record{{"who", row.Who}, {"op", row.Op}, {"source", row.Source}, {"count", row.Count}, {"bytes", row.Bytes}, {"seconds", row.Seconds}}
	})
}

func showConfig(s *Server) table {
	pending := s.daemon.LastReload().RestartKeys
	return tabulate(s.settings.Load().Settings(), func(setting config.Setting) record {
		return record{
			{"key", setting.Key}, {"value", setting.Value}, {"default", setting.Default},
			{"reloadable", setting.Reloadable}, {"pending_restart", slices.Contains(pending, setting.Key)},
		}
	})
}

func showHelp(*Server) table {
	commands := slices.SortedFunc(slices.Values(consoleCommands), func(a, b consoleCommand) int { return cmp.Compare(a.name, b.name) })
	return tabulate(commands, func(c consoleCommand) record {
		return record{{"command", strings.TrimSpace(c.name + " " + c.arguments)}, {"description", c.help}}
	})
}

func showStatus(_ context.Context, s *Server, _ []string) (table, error) {
	text, err := json.MarshalIndent(s.status(), "", "  ")
	return table{[]pgserver.Column{pgserver.Text("status")}, [][]any{{text}}}, err
}
