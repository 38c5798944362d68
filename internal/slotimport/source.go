package slotimport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

const (
	readTimeout = 10 * time.Second
	maxMessage  = 1 << 20

	// Any role may run these.
	identityQuery = "select system_identifier from pg_catalog.pg_control_system()"
	slotsQuery    = `select slot_name, temporary, wal_status is not distinct from 'lost', coalesce(restart_lsn, '0/0'),
		coalesce(xmin::text, '0'), coalesce(catalog_xmin::text, '0'),
		pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())
		from pg_catalog.pg_replication_slots where slot_type = 'physical' order by slot_name`
)

// Slot is a physical slot on the primary. Its xmins have their epochs, and zero is none.
type Slot struct {
	Name              string
	Temporary, Lost   bool
	Restart           pglogrepl.LSN
	Xmin, CatalogXmin uint64
}

// Read lists the physical slots of the server that a proxy follows.
func Read(ctx context.Context, conninfo connstring.Conninfo, proxy status.Proxy) ([]Slot, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	conn, err := connect(ctx, conninfo, proxy.Upstream.Host)
	if err != nil {
		return nil, fmt.Errorf("%w\nThe slots are read by SQL. "+
			"Give --conninfo for any role that may connect to a database on the primary", err)
	}
	defer conn.Close()
	identity, err := conn.QueryRow(ctx, identityQuery, 1)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", identityQuery, err)
	}
	if id := identity[0]; id != strconv.FormatInt(int64(proxy.SystemID), 10) {
		return nil, fmt.Errorf("%s is another cluster: its system identifier is %s, and the proxy's is %d",
			conn.Host, id, proxy.SystemID)
	}
	slots, err := listSlots(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("reading the slots of %s: %w", conn.Host, err)
	}
	return slots, nil
}

// connect takes a conninfo's only host, or else the one that the proxy follows.
func connect(ctx context.Context, conninfo connstring.Conninfo, followed string) (*pgclient.Conn, error) {
	hosts, err := conninfo.Hosts()
	if err != nil {
		return nil, err
	}
	chosen := slices.IndexFunc(hosts, func(host connstring.Host) bool {
		return len(hosts) == 1 || host.String() == followed
	})
	if chosen < 0 {
		return nil, errors.New("the conninfo has several hosts, and the proxy follows none of them")
	}
	options := pgclient.SQLOptions{DefaultDatabase: "postgres", MaxMessage: maxMessage}
	config, err := pgclient.SQLConfig(conninfo, hosts[chosen], options)
	if err != nil {
		return nil, err
	}
	pgclient.KeepOffStandbys(config, conninfo, hosts[chosen])
	return pgclient.Connect(ctx, hosts[chosen], config)
}

func listSlots(ctx context.Context, conn *pgclient.Conn) ([]Slot, error) {
	rows, err := conn.Query(ctx, slotsQuery)
	if err != nil {
		return nil, err
	}
	slots := make([]Slot, len(rows))
	for i, row := range rows {
		slots[i], err = parseSlot(row)
		if err != nil {
			return nil, err
		}
	}
	return slots, nil
}

func parseSlot(row []string) (Slot, error) {
	if len(row) != 7 {
		return Slot{}, fmt.Errorf("a row has %d columns", len(row))
	}
	restart, restartErr := wal.ParseLSN(row[3])
	xmin, xminErr := strconv.ParseUint(row[4], 10, 32)
	catalogXmin, catalogErr := strconv.ParseUint(row[5], 10, 32)
	current, currentErr := strconv.ParseUint(row[6], 10, 64)
	return Slot{
		Name: row[0], Temporary: row[1] == "t", Lost: row[2] == "t", Restart: restart,
		Xmin: withEpoch(uint32(xmin), current), CatalogXmin: withEpoch(uint32(catalogXmin), current),
	}, errors.Join(restartErr, xminErr, catalogErr, currentErr)
}

// withEpoch widens an id to the one nearest a current id. PostgreSQL keeps every
// id in use within 2^31 of the next; an xmin may also be just ahead of a snapshot.
func withEpoch(id uint32, current uint64) uint64 {
	if id == 0 {
		return 0
	}
	return current + uint64(int64(int32(id-uint32(current))))
}
