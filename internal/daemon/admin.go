package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"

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
	mux.Handle("GET /status", statusHandler(e.Status))
	mux.Handle("GET /metrics", metrics.Handler(func(m *metrics.Scrape) {
		e.Collect(m)
		last := d.LastReload()
		m.Flag("reload_failed", "Whether the last reload was refused.", last.Error != "")
		m.Flag("restart_pending", "Whether a reload found changed keys that need a restart.", len(last.RestartKeys) > 0)
	}))
	return mux
}

// statusHandler makes one document at a time. Among many clients each takes much CPU, and a crowd
// of callers would leave none for commits. It is sent after that turn, so a slow caller delays no other.
func statusHandler(status func() any) http.HandlerFunc {
	var turn sync.Mutex
	encode := func() ([]byte, error) {
		turn.Lock()
		defer turn.Unlock()
		return json.MarshalIndent(status(), "", "  ")
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		document, err := encode()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, "%s\n", document)
	}
}
