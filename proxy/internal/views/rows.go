package views

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
)

// Rows is what the proxy adds to the views.
type Rows struct {
	Slots   []status.Slot
	Clients []status.Client
	// Rule is the proxy's own synchronous_standby_names.
	Rule *quorum.Rule
	// Reader is the user who asks.
	Reader string
}

// The proxy's rows travel as JSON, and the upstream fits them to its own version of
// the view: it ignores a column that it lacks, and makes the missing ones NULL.
// Every name is qualified, so that no search_path can put another in its place.
const (
	// The proxy's slot hides a physical one of the same name, which no client of the proxy could use.
	slotsQuery = `(WITH walproxy AS (` +
		`SELECT * FROM pg_catalog.json_populate_recordset(NULL::pg_catalog.pg_replication_slots, %s) WHERE %s) ` +
		`SELECT * FROM pg_catalog.pg_replication_slots upstream WHERE NOT EXISTS (SELECT FROM walproxy ` +
		`WHERE slot_name OPERATOR(pg_catalog.=) upstream.slot_name ` +
		`AND slot_type OPERATOR(pg_catalog.=) upstream.slot_type) ` +
		`UNION ALL SELECT * FROM walproxy)`

	clientsQuery = `(SELECT * FROM pg_catalog.pg_stat_replication UNION ALL ` +
		`SELECT walproxy.* FROM pg_catalog.json_to_recordset(%s) ` +
		`AS c(open pg_catalog.json, guarded pg_catalog.json), ` +
		`pg_catalog.json_populate_record(` +
		`pg_catalog.json_populate_record(NULL::pg_catalog.pg_stat_replication, open), ` +
		`CASE WHEN pg_catalog.pg_has_role('pg_read_all_stats', 'USAGE') THEN guarded ELSE '{}' END) walproxy ` +
		`WHERE %s)`

	// A prepared statement finds itself by a random text. When it runs again, its rows
	// are out of date, and would show a standby that has died as streaming.
	isFirstRun = `NOT EXISTS (SELECT FROM pg_catalog.pg_prepared_statements ` +
		`WHERE pg_catalog.strpos(statement, '%s') OPERATOR(pg_catalog.>) 0 ` +
		`AND (generic_plans OPERATOR(pg_catalog.+) custom_plans) OPERATOR(pg_catalog.>) 1)`
)

// columns is a row, or part of one. A nil value is NULL.
type columns map[string]any

func (r Rows) subquery(view string, isPrepared bool) string {
	isCurrent := "true"
	if isPrepared {
		isCurrent = fmt.Sprintf(isFirstRun, rand.Text())
	}
	if view == slotsView {
		return fmt.Sprintf(slotsQuery, asJSON(r.slotRows()), isCurrent)
	}
	return fmt.Sprintf(clientsQuery, asJSON(r.clientRows()), isCurrent)
}

// asJSON returns an SQL expression. Clients choose their own names, and base64 has no
// character that means anything within a string, under any setting or encoding.
func asJSON(rows []columns) string {
	text, _ := json.Marshal(rows) // they hold only texts, numbers and times
	return "pg_catalog.convert_from(pg_catalog.decode('" + base64.StdEncoding.EncodeToString(text) +
		"', 'base64'), 'SQL_ASCII')::pg_catalog.json"
}

func (r Rows) slotRows() []columns {
	holders := map[string]uint32{}
	for _, client := range r.Clients {
		holders[client.Slot] = client.ID
	}
	rows := []columns{}
	for _, slot := range r.Slots {
		row := columns{
			"slot_name":    slot.Name,
			"slot_type":    "physical",
			"temporary":    slot.Temporary,
			"active":       slot.Active || slot.ActiveOn != "",
			"active_pid":   nullIfZero(holders[slot.Name]),
			"xmin":         xid(slot.Xmin),
			"catalog_xmin": xid(slot.CatalogXmin),
			"two_phase":    false,
			"failover":     false,
			"synced":       false,
		}
		if !slot.Active && slot.ActiveOn == "" {
			row["inactive_since"] = timestamp(slot.InactiveSince)
		}
		if slot.Invalidated {
			row["wal_status"] = "lost"
			row["invalidation_reason"] = "wal_removed"
		} else if slot.Restart != 0 {
			row["wal_status"] = "reserved"
			row["restart_lsn"] = slot.Restart
		}
		rows = append(rows, row)
	}
	return rows
}

// clientRows guards the columns that PostgreSQL shows only to pg_read_all_stats.
func (r Rows) clientRows() []columns {
	standbys := make([]quorum.Standby, len(r.Clients))
	for i, client := range r.Clients {
		standbys[i].Name = client.ApplicationName
		if client.State == status.Streaming {
			standbys[i].Flush = pglogrepl.LSN(client.Flush)
		}
	}
	roles := r.Rule.Roles(standbys)

	rows := []columns{}
	for i, client := range r.Clients {
		open := columns{
			"pid":              client.ID,
			"usename":          ascii(client.User),
			"application_name": ascii(client.ApplicationName),
		}
		if client.Slot == "" { // or the slot has the hold
			open["backend_xmin"] = xid(client.Xmin)
		}
		guarded := columns{
			"state":         client.State,
			"sent_lsn":      nullIfZero(client.Sent),
			"write_lsn":     nullIfZero(client.Write),
			"flush_lsn":     nullIfZero(client.Flush),
			"replay_lsn":    nullIfZero(client.Replay),
			"write_lag":     interval(client.WriteLag),
			"flush_lag":     interval(client.FlushLag),
			"replay_lag":    interval(client.ReplayLag),
			"sync_priority": roles[i].Priority,
			"sync_state":    roles[i].State,
		}
		if client.User == r.Reader { // a role may see where its own connections come from
			addOrigin(open, client)
		} else {
			addOrigin(guarded, client)
		}
		rows = append(rows, columns{"open": open, "guarded": guarded})
	}
	return rows
}

func addOrigin(row columns, client status.Client) {
	row["backend_start"] = timestamp(client.Since)
	row["client_port"] = -1 // a Unix socket
	if address, err := netip.ParseAddrPort(client.Address); err == nil {
		row["client_addr"] = address.Addr().WithZone("")
		row["client_port"] = address.Port()
	}
}

func nullIfZero[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

// xid drops the epoch.
func xid(full uint64) any { return nullIfZero(uint32(full)) }

func timestamp(at time.Time) any {
	if at.IsZero() {
		return nil
	}
	return at.UTC().Format(time.RFC3339Nano)
}

func interval(lag *status.Lag) any {
	if lag == nil {
		return nil
	}
	return fmt.Sprintf("%f seconds", lag.Seconds)
}

// ascii keeps a name that the database's encoding lacks from failing the whole query.
func ascii(name string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r >= unicode.MaxASCII {
			return '?'
		}
		return r
	}, name)
}
