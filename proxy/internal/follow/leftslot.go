package follow

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// This file drops the proxy's slot from a primary that has become a standby.
// There it pins WAL, and its xmin holds back the new primary's vacuum.

const (
	leftSlotInterval = time.Second
	// leftSlotPatience is two and a half of Patroni's usual loops, in which it would have moved the slot.
	leftSlotPatience = 25 * time.Second
	// A slot that pins costlyPin gets only shortPatience, unless Patroni is known to be there.
	costlyPin     = 64 << 20
	shortPatience = 4 * time.Second
)

// leftSlot is what one look at a standby has found.
type leftSlot struct {
	// restart is zero without a slot that keeps WAL.
	restart wal.LSN
	// standbyEnd is the end of the standby's own WAL.
	standbyEnd wal.LSN
}

type slotFate int

const (
	lookAgain slotFate = iota
	leaveAlone
	dropSlot
)

// fate decides on a slot that has not moved for some time, given where the primary's timeline begins.
func (s leftSlot) fate(promotion wal.LSN, unmoved time.Duration, hasPatroni bool) slotFate {
	switch {
	case s.restart == 0, s.restart > promotion: // something has moved it since
		return leaveAlone
	case s.standbyEnd <= promotion: // nothing could have moved it yet
		return lookAgain
	case unmoved >= leftSlotPatience:
		return dropSlot
	case unmoved >= shortPatience && s.standbyEnd-s.restart >= costlyPin && !hasPatroni:
		return dropSlot
	}
	return lookAgain
}

// dropLeftSlots settles the slot on each other host, or tries until ctx ends.
func (f *Follower) dropLeftSlots(ctx context.Context, primary lineage.Candidate) {
	if len(primary.History.Forks) == 0 || primary.InRecovery {
		return
	}
	var watchers sync.WaitGroup
	defer watchers.Wait()
	watched := map[connstring.Host]bool{primary.Host: true}
	for backoff.Sleep(ctx, leftSlotInterval) {
		for _, host := range f.settings.Get().Hosts { // a reload or Patroni may have changed them
			if !watched[host] {
				watched[host] = true
				watchers.Go(func() { f.watchLeftSlot(ctx, host, primary) })
			}
		}
	}
}

func (f *Follower) watchLeftSlot(ctx context.Context, host connstring.Host, primary lineage.Candidate) {
	promotion := primary.History.Begins()
	var last leftSlot
	var movedAt time.Time
	decide := func(seen leftSlot) slotFate {
		if seen.restart != last.restart || last.standbyEnd <= promotion {
			movedAt = time.Now()
		}
		last = seen
		return seen.fate(promotion, time.Since(movedAt), f.settings.Get().PatroniAPI != nil)
	}
	for slices.Contains(f.settings.Get().Hosts, host) {
		settled, err := f.lookAtLeftSlot(ctx, host, primary, decide)
		if settled && err != nil {
			f.logger.Warn("cannot look after this proxy's slot on a standby; drop it there if nothing moves it",
				zap.Stringer("host", host), zap.Error(err))
		}
		if settled || !backoff.Sleep(ctx, leftSlotInterval) {
			return
		}
	}
}

// lookAtLeftSlot asks a host for the slot, if it is a standby of the primary's cluster, and does what decide says.
func (f *Follower) lookAtLeftSlot(
	ctx context.Context, host connstring.Host, primary lineage.Candidate, decide func(leftSlot) slotFate,
) (settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := f.hosts.dialAside(ctx, host)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	if conn.Role() != "" { // the group's slots are its own affair
		return true, nil
	}
	standby, err := conn.Identify(ctx)
	if err != nil || standby.SystemID != primary.SystemID || !conn.InRecovery() {
		return false, err
	}
	name := f.settings.Get().Upstream.Slot
	restart, err := f.slotPositionOn(ctx, conn, name)
	if err != nil {
		return pgclient.IsRefusal(err), err
	}
	fate := decide(leftSlot{restart: restart, standbyEnd: standby.Flushed})
	if fate != dropSlot {
		return fate == leaveAlone, nil
	}
	if err := conn.DropSlot(ctx, name); err != nil {
		return pgclient.IsRefusal(err), err
	}
	f.logger.Info("dropped the slot that this proxy had left on a former primary",
		zap.String("slot", name), zap.Stringer("host", host), zap.Stringer("restart_lsn", restart))
	return true, nil
}

// slotPositionOn uses SQL where a replication connection cannot read slots.
func (f *Follower) slotPositionOn(ctx context.Context, conn *pgclient.Conn, name string) (wal.LSN, error) {
	if conn.ReadsSlots() {
		return conn.SlotPosition(ctx, name)
	}
	sql, err := pgclient.DialSQL(ctx, f.settings.Get().Conninfo(), conn.Host, pgclient.ProbeName)
	if err != nil {
		return 0, err
	}
	defer sql.Close()
	row, err := sql.QueryRow(ctx, "select coalesce(max(restart_lsn), '0/0') from pg_replication_slots "+
		"where slot_name = "+pgclient.Literal(name), 1)
	if err != nil {
		return 0, err
	}
	return wal.ParseLSN(row[0])
}
