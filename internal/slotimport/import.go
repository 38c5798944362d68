// Package slotimport gives a proxy the physical slots of its primary. It
// changes nothing on the primary: the originals stay until an operator drops them.
package slotimport

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
)

// Choose returns the named slots, or all if there are no names.
func Choose(slots []Slot, names []string) ([]Slot, error) {
	for _, name := range names {
		if !slices.ContainsFunc(slots, func(s Slot) bool { return s.Name == name }) {
			return nil, fmt.Errorf("the primary has no physical slot %q", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(slots), func(s Slot) bool {
		return len(names) > 0 && !slices.Contains(names, s.Name)
	}), nil
}

// Import makes the proxy keep what a slot keeps, and says in a few words how that went.
func Import(
	ctx context.Context, client *consoleclient.Client, proxy status.Proxy, slot Slot,
) (outcome string, err error) {
	switch {
	case slot.Name == proxy.Upstream.Slot:
		return "skipped: the proxy's own", nil
	case slot.Temporary:
		return "skipped: temporary", nil
	case slot.Lost:
		return "FAILED", fmt.Errorf("the primary has invalidated slot %q; "+
			"its standby needs an archive or a new base backup", slot.Name)
	}
	_, err = client.Run(ctx, "IMPORT SLOT", slot.Name, slot.Restart, slot.Xmin, slot.CatalogXmin)
	var refusal *pgconn.PgError
	switch {
	case err == nil:
		return "imported", nil
	case pgclient.HasCode(err, pgerrcode.ObjectInUse):
		return "skipped: already in use on the proxy", nil
	case errors.As(err, &refusal) && refusal.Code == pgerrcode.UndefinedFile:
		err = fmt.Errorf(missingWAL, refusal.Message, proxy.Upstream.Slot, slot.Name, slot.Restart)
	default:
		err = fmt.Errorf("slot %q: %w", slot.Name, err)
	}
	return "FAILED", err
}

const missingWAL = `%[1]s.
Keep that slot on the primary. Let its standby catch up there, and import it again.
Or, if nothing relies on this proxy yet, start it further back: stop it, empty its data_dir, and on the primary run
    select pg_drop_replication_slot('%[2]s');
    select pg_copy_physical_replication_slot('%[3]s', '%[2]s');
Then start it with upstream.start_lsn: %[4]s, and a buffer.keep_size that holds all WAL since`
