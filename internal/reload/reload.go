// Package reload runs a process's reloads one at a time, and reports how they went.
package reload

import (
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/status"
)

// Tracker remembers the last reload. The zero value is ready.
type Tracker struct {
	mu   sync.Mutex
	last atomic.Pointer[status.Reload] // read without mu, which a slow reload holds
}

// Run calls apply and logs the outcome. If it fails, apply must have changed nothing.
func (t *Tracker) Run(logger *zap.Logger, apply func() (restartKeys []string, err error)) ([]string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	keys, err := apply()
	outcome := status.Reload{At: time.Now(), RestartKeys: append([]string{}, keys...)}
	if err != nil {
		outcome.Error, outcome.RestartKeys = err.Error(), t.Status().RestartKeys
	}
	t.last.Store(&outcome)
	switch {
	case err != nil:
		logger.Error("cannot reload the configuration; nothing has changed", zap.Error(err))
	case len(keys) > 0:
		logger.Warn("reloaded the configuration, but some changed keys need a restart", zap.Strings("keys", keys))
	default:
		logger.Info("reloaded the configuration")
	}
	return keys, err
}

// Status describes the last reload.
func (t *Tracker) Status() status.Reload {
	if last := t.last.Load(); last != nil {
		return *last
	}
	return status.Reload{RestartKeys: []string{}}
}

// Collect reports the last reload as metrics.
func (t *Tracker) Collect(m *metrics.Scrape) {
	last := t.Status()
	m.Flag("reload_failed", "Whether the last reload was refused.", last.Error != "")
	m.Flag("restart_pending", "Whether a reload found changed keys that need a restart.", len(last.RestartKeys) > 0)
}
