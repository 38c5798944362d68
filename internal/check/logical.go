package check

import (
	"context"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
)

// standbySlots is the setting, from PostgreSQL 17, that keeps the consumers of failover
// slots from getting a change before the standby that may be promoted has it.
const standbySlots = "synchronized_standby_slots"

const slotStates = `select slot_name, case when failover then 'failover'
	when slot_type <> 'physical' or invalidation_reason is not null then 'unusable'
	when active then 'active' else 'idle' end from pg_replication_slots`

// The states of a slot on the primary. Without SQL, each that exists counts as active.
const (
	slotMissing  = ""
	slotActive   = "active"
	slotIdle     = "idle"
	slotFailover = "failover"
)

// consumerWait is what logical consumers are made to wait for.
type consumerWait struct {
	named []string
	// states has the primary's slots by name.
	states map[string]string
	// hasConsumers is set if there is a failover slot, or may be one.
	hasConsumers bool
	// commitRule is the primary's synchronous_standby_names.
	commitRule *quorum.Rule
}

// checkLogical says whether the consumers of failover slots can go on, and whether they survive a failover.
func checkLogical(ctx context.Context, in *inspection) {
	if in.primary == nil || in.primary.isProxy() || in.primary.conn.InRecovery() {
		return
	}
	if !in.primary.conn.Version().HasFailoverSlots {
		return
	}
	wait, err := readConsumerWait(ctx, in.primary)
	if err != nil {
		in.warn("not checked: %s: %v", standbySlots, err).fix("correct that setting, or run the check again")
		return
	}
	judgeConsumerWait(in, wait)
}

func readConsumerWait(ctx context.Context, primary *server) (consumerWait, error) {
	wait := consumerWait{states: map[string]string{}}
	list, err := primary.conn.Show(ctx, standbySlots)
	if err != nil {
		return wait, err
	}
	isSeparator := func(r rune) bool { return r <= ' ' || r == ',' || r == '"' }
	wait.named = strings.FieldsFunc(strings.ToLower(list), isSeparator)
	for _, name := range wait.named {
		if err := protocol.CheckSlotName(name); err != nil {
			return wait, err
		}
	}
	names, err := primary.conn.Show(ctx, "synchronous_standby_names")
	if err != nil {
		return wait, err
	}
	wait.commitRule, _ = quorum.Parse(names) // checkCommits has reported a failure

	rows, err := primary.query(ctx, slotStates)
	if err != nil {
		wait.hasConsumers = len(wait.named) > 0
		return wait, wait.findSlotsWithoutSQL(ctx, primary.conn)
	}
	for _, row := range rows {
		if len(row) == 2 {
			wait.states[row[0]] = row[1]
			wait.hasConsumers = wait.hasConsumers || row[1] == slotFailover
		}
	}
	return wait, nil
}

func (w consumerWait) findSlotsWithoutSQL(ctx context.Context, conn *pgclient.Conn) error {
	for _, name := range w.named {
		slot, err := conn.ReadSlot(ctx, name)
		if err != nil {
			return err
		}
		if slot.Exists {
			w.states[name] = slotActive
		}
	}
	return nil
}

func judgeConsumerWait(in *inspection, wait consumerWait) {
	own := in.file.Upstream.Slot
	for _, name := range wait.named {
		judgeNamedSlot(in, wait, name)
	}
	isNamed := func(proxy lineage.Report) bool { return slices.Contains(wait.named, proxy.Slot) }
	switch {
	case slices.Contains(wait.named, own):
		judgeWaitForProxy(in, wait)
	case slices.ContainsFunc(in.group, isNamed):
		in.ok("%s names other proxies of the group; the check on those says whether that is safe", standbySlots)
	case !wait.hasConsumers:
	case len(wait.named) == 0:
		in.warn("there are failover slots, and %s is empty: "+
			"a logical consumer can get changes that a promoted standby lacks", standbySlots).
			fix("%s", in.standbySlotsRemedy("list"))
	default:
		in.warn("%s lacks the proxy's slot %s: "+
			"a logical consumer can get changes that a standby behind the proxy lacks", standbySlots, own).
			fix("if such a standby may be promoted, %s", in.standbySlotsRemedy("add"))
	}
}

func (in *inspection) standbySlotsRemedy(verb string) string {
	return verb + " the proxy's slot " + in.file.Upstream.Slot + " there; then either list the standby " +
		"in the proxy's own synchronous_standby_names, or promote only with `walproxy handover`"
}

// judgeNamedSlot looks for what would keep a slot from advancing, and so stop the consumers.
func judgeNamedSlot(in *inspection, wait consumerWait, name string) {
	stalls := in.warn
	if wait.hasConsumers {
		stalls = in.fail
	}
	const forEver = "so the consumers of failover slots wait without end"
	at := slices.IndexFunc(in.slots, func(slot status.Slot) bool { return slot.Name == name })
	isOnProxy := at >= 0
	hasMoved := isOnProxy && (in.slots[at].Active || in.slots[at].ActiveOn != "")
	replace := in.standbySlotsRemedy("in place of " + name + ", list")

	switch state := wait.states[name]; {
	case state == slotMissing && name == in.file.Upstream.Slot:
		in.warn("%s names %s, which does not exist yet, so the consumers of failover slots wait", standbySlots, name).
			fix("start the proxy, which creates it")
	case state == slotMissing && isOnProxy, state == slotIdle && hasMoved:
		stalls("%s names %s, which has moved to the proxy, where the primary cannot see it advance, %s",
			standbySlots, name, forEver).fix("%s", replace)
	case state == slotMissing:
		remedy := "take it out; or, if its standby is now behind the proxy, " + replace
		if in.silent > 0 { // as after a failover in which a proxy was lost too
			remedy = "if it is the slot of a proxy that is down, start that proxy, or name another's slot in its place"
		}
		stalls("%s names %s, which does not exist on the primary, %s", standbySlots, name, forEver).fix("%s", remedy)
	case state != slotActive && state != slotIdle:
		stalls("%s names %s, which is logical or invalidated, %s", standbySlots, name, forEver).
			fix("take it out, or make it again as a physical slot")
	case isOnProxy && name != in.file.Upstream.Slot:
		in.warn("%s names %s, which the proxy has too: once its standby streams from the proxy, "+
			"the consumers of failover slots will wait without end", standbySlots, name).fix("%s", replace)
	case state == slotIdle:
		in.warn("%s names %s, which is not in use, so the consumers of failover slots wait", standbySlots, name).
			fix("start its standby or proxy, or name another's slot in its place")
	}
}

// judgeWaitForProxy says what it means that the proxy's slot has advanced.
func judgeWaitForProxy(in *inspection, wait consumerWait) {
	own, rule := in.file.Upstream.Slot, in.file.SynchronousStandbyNames
	switch named, need := wait.groupCover(in.group, in.silent); {
	case rule != "":
		in.ok("%s names the proxy's slot %s, so logical consumers wait for the proxy's quorum, %s",
			standbySlots, own, rule)
	case in.file.Upstream.AcknowledgesAhead():
		in.warn("%s names the proxy's slot %s, which is acknowledged ahead: "+
			"after a crash of the primary, a logical consumer can get changes before the proxy", standbySlots, own).
			fix("list the standby in the proxy's own synchronous_standby_names, or set upstream.acknowledge: confirmed")
	case named < need:
		in.warn("%s names the slots of %d of the group's synchronous proxies, and a handover can do without %d: "+
			"a logical consumer can get changes that the heir lacks", standbySlots, named, need-1).
			fix("name the slots of at least %d of them", need)
	default:
		in.warn("%s names the proxy's slot %s, and the proxy has no quorum: "+
			"logical consumers wait for the proxy, and not for its standbys", standbySlots, own).
			fix("promote only with `walproxy handover`, " +
				"or list the standby in the proxy's own synchronous_standby_names")
	}
}

// groupCover counts the named slots of proxies that commits wait for, and how many there must be.
// Under ANY k a handover goes on without k-1 proxies, and WAL that only those have is lost.
// Commits may wait for a silent proxy, and a slot that no other proxy has may be its own.
func (w consumerWait) groupCover(group []lineage.Report, silent int) (named, need int) {
	listed, unclaimed := silent, len(w.named)
	for _, proxy := range group {
		isNamed := slices.Contains(w.named, proxy.Slot)
		if isNamed {
			unclaimed--
		}
		if !w.commitRule.Names(proxy.Name) {
			continue
		}
		listed++
		if isNamed {
			named++
		}
	}
	return named + min(silent, unclaimed), min(listed, w.commitRule.Need())
}
