package check

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/pgclient"
)

// checkSlot asks whether the proxy can have its slot, and what that may cost the primary.
func checkSlot(ctx context.Context, in *inspection) {
	if in.primary == nil || in.primary.isProxy() {
		return
	}
	slots, err := in.primary.query(ctx, "select slot_name, slot_type, active, wal_status from pg_replication_slots")
	if err == nil {
		judgeListedSlot(ctx, in, slots)
	} else {
		judgeSlotWithoutSQL(ctx, in, err)
	}
	switch limit, known := in.show(ctx, "max_slot_wal_keep_size"); {
	case limit == "-1":
		in.warn("max_slot_wal_keep_size is not set, so a stopped proxy can fill the disk of %s", in.primary.host).
			fix("set it to what pg_wal can spare: " +
				"ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf()")
	case known:
		in.ok("max_slot_wal_keep_size is %s", limit)
	}
}

func judgeListedSlot(ctx context.Context, in *inspection, slots [][]string) {
	name := in.file.Upstream.Slot
	at := slices.IndexFunc(slots, func(row []string) bool { return len(row) == 4 && row[0] == name })
	if at < 0 {
		switch most, known := maxSlots(ctx, in); {
		case !known:
		case len(slots) >= most:
			reportNoRoom(in, most)
		default:
			reportMissingSlot(in, fmt.Sprintf("%d of max_replication_slots = %d are in use", len(slots), most))
		}
		return
	}
	kind := slots[at][1]
	active := slots[at][2] == "t"
	wal := slots[at][3]
	switch {
	case kind != "physical":
		reportLogicalSlot(in)
	case wal == "lost":
		in.fail("slot %s has been invalidated, and WAL that it kept is gone", name).
			fix("the running proxy replaces it; if nobody has WAL that it needs, run `walproxy join --force`")
	case active && in.stopped:
		in.warn("slot %s is in use, and not by a proxy in this data_dir", name).
			fix("stop that client, or choose another upstream.slot")
	default:
		in.ok("slot %s exists", name)
	}
}

// judgeSlotWithoutSQL makes do with replication commands, which cannot count slots.
func judgeSlotWithoutSQL(ctx context.Context, in *inspection, why error) {
	name := in.file.Upstream.Slot
	row, err := in.primary.conn.Row(ctx, `READ_REPLICATION_SLOT "`+name+`"`, 1)
	switch {
	case err == nil && row[0] != nil:
		in.ok("slot %s exists", name)
		return
	case pgclient.HasCode(err, pgerrcode.FeatureNotSupported) && strings.Contains(err.Error(), "logical"):
		reportLogicalSlot(in)
		return
	}
	switch most, known := maxSlots(ctx, in); {
	case !known:
	case most == 0:
		reportNoRoom(in, most)
	default: // version 14 does not even say whether the slot exists
		in.warn("cannot tell whether there is room for slot %s, since this role cannot run SQL: %v", name, why).
			fix("make sure that pg_replication_slots lists it, or fewer slots than max_replication_slots = %d", most)
	}
}

func maxSlots(ctx context.Context, in *inspection) (int, bool) {
	text, _ := in.show(ctx, "max_replication_slots")
	most, err := strconv.Atoi(text)
	return most, err == nil
}

func reportMissingSlot(in *inspection, room string) {
	name := in.file.Upstream.Slot
	if in.stored.SystemID == 0 {
		in.ok("slot %s will be created; %s", name, room)
		return
	}
	in.warn("slot %s is missing, so nothing keeps the WAL that this data_dir needs next; %s", name, room).
		fix("start the proxy, which creates it")
}

func reportNoRoom(in *inspection, most int) {
	in.fail("there is no room for slot %s: all of max_replication_slots = %d are in use", in.file.Upstream.Slot, most).
		fix("drop an unused slot, or raise max_replication_slots and restart the server")
}

func reportLogicalSlot(in *inspection) {
	in.fail("slot %s is a logical slot", in.file.Upstream.Slot).fix("choose another upstream.slot")
}
