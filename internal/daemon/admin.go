package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/walproxy/walproxy/internal/metrics"
)

// Endpoints are what a process has to show.
type Endpoints struct {
	// Ready returns why the process cannot serve yet, or nil.
	Ready   func() error
	Status  func() any
	Collect func(*metrics.Scrape)
}

// ServeAdmin answers on admin.listen until ctx ends. With no address it returns at once.
func (d *Daemon[Kind]) ServeAdmin(ctx context.Context, endpoints Endpoints) error {
	_, admin := (*d.File()).Common()
	if admin.Listen == "" {
		return nil
	}
	listener, err := ListenHTTP(ctx, admin.Listen)
	if err != nil {
		return fmt.Errorf("admin.listen: %w", err)
	}
	return ServeHTTP(ctx, listener, d.handler(endpoints), d.Logger)
}

// handler ignores failed writes: they mean that the client has gone.
func (d *Daemon[Kind]) handler(e Endpoints) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := e.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(e.Status())
	})
	mux.Handle("GET /metrics", metrics.Handler(func(m *metrics.Scrape) {
		e.Collect(m)
		last := d.LastReload()
		m.Flag("reload_failed", "Whether the last reload was refused.", last.Error != "")
		m.Flag("restart_pending", "Whether a reload found changed keys that need a restart.", len(last.RestartKeys) > 0)
	}))
	return mux
}
