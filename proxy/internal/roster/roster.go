// Package roster keeps the upstream's hosts in step with Patroni's member list.
// It only ever replaces the list in the settings, so nothing waits for Patroni.
package roster

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// askInterval is less than any member needs from joining the list to being promoted.
const askInterval = time.Second

// Watcher asks Patroni, and stores the answer. One goroutine uses it.
type Watcher struct {
	settings *settings.Live
	store    *store.Store
	logger   *zap.Logger

	current patroni.Roster
	// unstored is set while current is not on disk, and failing while Patroni does not answer.
	unstored, failing bool
}

// New contacts nobody.
func New(live *settings.Live, dataDir *store.Store, logger *zap.Logger) *Watcher {
	return &Watcher{settings: live, store: dataDir, logger: logger}
}

// Load puts the stored list in force. It does without one that is damaged.
func (w *Watcher) Load() {
	var err error
	w.current, err = patroni.LoadRoster(w.store.Dir)
	if err != nil {
		w.logger.Warn("Patroni's last member list cannot be read", zap.Error(err))
	}
	w.settings.SetRoster(w.current, settings.ErrPatroniUnheard)
}

// Run asks until ctx ends, whenever patroni.urls is set.
func (w *Watcher) Run(ctx context.Context) {
	for round := 0; ; round++ {
		if client := w.settings.Get().PatroniAPI; client != nil {
			fresh, err := client.Refresh(ctx, w.expected(), round)
			if ctx.Err() != nil {
				return
			}
			w.take(fresh, err)
		}
		if !backoff.Sleep(ctx, askInterval) {
			return
		}
	}
}

// expected is the list that the next one must be of one cluster with. Only a log ties a proxy to a cluster.
func (w *Watcher) expected() patroni.Roster {
	switch systemID := w.store.Lineage().SystemID; systemID {
	case 0:
		return patroni.Roster{Servers: w.current.Servers}
	case w.current.SystemID:
		return w.current
	default:
		return patroni.Roster{SystemID: systemID}
	}
}

func (w *Watcher) take(fresh patroni.Roster, err error) {
	switch {
	case err != nil && !w.failing:
		w.logger.Warn("keeping the last member list; a member that joins now will not be found", zap.Error(err))
	case err == nil && w.failing:
		w.logger.Info("Patroni answers again")
	}
	w.failing = err != nil
	isSameCluster := fresh.SystemID == w.current.SystemID && fresh.Scope == w.current.Scope
	isNews := err == nil && (!isSameCluster || !slices.Equal(fresh.Servers, w.current.Servers))
	if isNews {
		w.current = fresh
		w.logger.Info("Patroni's member list has changed", zap.Stringers("hosts", fresh.Hosts(nil)))
	}
	w.settings.SetRoster(w.current, err)
	if isNews || w.unstored {
		w.save()
	}
}

func (w *Watcher) save() {
	err := w.current.Store(w.store.Dir)
	if err != nil && !w.unstored {
		w.logger.Warn("cannot store Patroni's member list", zap.Error(err))
	}
	w.unstored = err != nil
}
