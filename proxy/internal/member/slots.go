package member

import (
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// keepSlots makes the slots that Patroni would make on a member that others follow.
func (m *Member) keepSlots(c cluster, log *store.Log) {
	for _, name := range c.followers(m.etcd.name) {
		if err := m.slots.KeepForMember(log, config.MemberSlot(name)); err != nil {
			m.logger.Warn("cannot make a member's slot", zap.String("member", name), zap.Error(err))
		}
	}
}

// dropSlots drops the slots that no member has needed for a lease's time, which lets
// every proxy come back after a failover. During one, a member that lags needs its slot most.
func (m *Member) dropSlots(c cluster, confirmed wal.LSN) {
	since := m.unneeded
	m.unneeded = map[string]time.Time{}
	if c.leader == "" || c.isPaused() {
		return
	}
	isOurs := func(proxy string) bool { return proxy == m.etcd.name || m.slots.MayShareWith(proxy) }
	for _, name := range m.slots.IdleMemberSlots() {
		restart, _ := m.slots.Restart(name) // zero if it has just been dropped
		grace := m.etcd.ttl
		switch c.locate(idleSlot{name: name, restart: restart}, confirmed, isOurs) {
		case needsSlot:
			continue
		case isAbsent:
			grace = max(grace, c.slotsTTL())
		case hasLeft:
		}
		m.unneeded[name] = since[name]
		if since[name].IsZero() {
			m.unneeded[name] = time.Now()
		}
		if time.Since(m.unneeded[name]) >= grace {
			m.dropSlot(name)
		}
	}
}

func (m *Member) dropSlot(name string) {
	if _, err := m.slots.Drop(name, 0); err != nil {
		m.logger.Info("cannot drop the slot of a member that has left", zap.String("slot", name), zap.Error(err))
		return
	}
	m.logger.Info("dropped the slot of a member that has left", zap.String("slot", name))
}
