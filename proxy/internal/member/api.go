package member

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/walproxy/walproxy/internal/daemon"
)

// maxFailsafeBody is room for the positions of thousands of slots.
const maxFailsafeBody = 1 << 20

// ServeAPI answers at patroni.etcd3.api_url until ctx ends. Without that section it returns at once.
// It needs neither etcd nor the upstream: failsafe mode calls just when they are gone.
func (m *Member) ServeAPI(ctx context.Context) error {
	file := m.settings.Get()
	if file.Patroni.Etcd3 == nil {
		return nil
	}
	api := file.Patroni.Etcd3.API()
	host, _, _ := net.SplitHostPort(file.Listen) // it has been validated
	listener, err := daemon.ListenHTTP(ctx, net.JoinHostPort(host, api.Port()))
	if err != nil {
		return fmt.Errorf("patroni.etcd3.api_url: %w", err)
	}
	if api.Scheme == "https" {
		listener = tls.NewListener(listener, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: m.certificate})
	}
	return daemon.ServeHTTP(ctx, listener, m.handler(), m.logger)
}

func (m *Member) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return m.settings.Get().Policy.Certificate()
}

// handler ignores failed reads and writes: they mean that the caller has gone.
func (m *Member) handler() http.Handler {
	mux := http.NewServeMux()
	// A leader race asks every member of the failsafe list, whose tags it learns only from this answer.
	mux.HandleFunc("GET /patroni", func(w http.ResponseWriter, _ *http.Request) {
		own := m.describe()
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{
			"state":    own.State,
			"role":     own.Role,
			"tags":     own.Tags,
			"timeline": own.Timeline,
			// A "location" would mark a primary.
			"xlog": map[string]any{"received_location": own.Position, "replayed_location": own.Position},
		})
	})
	// A leader that has lost etcd stays only if each member promises not to take its place. A proxy never would.
	mux.HandleFunc("POST /failsafe", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, io.LimitReader(r.Body, maxFailsafeBody))
		_, _ = io.WriteString(w, "Accepted")
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "this member is a walproxy, and has no PostgreSQL", http.StatusNotImplemented)
	})
	return mux
}
