package daemon

import (
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
)

// Logins returns a server's counts as /status shows them.
func Logins(server *pgserver.Server) status.Logins {
	s := server.Stats()
	return status.Logins{Connected: s.Connections, InProgress: s.Logins, Refused: s.Refused, Failed: s.FailedLogins}
}

// CollectLogins reports those counts as metrics.
func CollectLogins(m *metrics.Scrape, logins status.Logins) {
	m.Gauge("connections", "Network connections that have logged in.", float64(logins.Connected))
	m.Gauge("logins_in_progress", "Network connections that are logging in.", float64(logins.InProgress))
	m.Counter("logins_refused_total", "Connections turned away at a limit.", float64(logins.Refused))
	m.Counter("logins_failed_total", "Logins with a wrong password, a broken access rule, bad protocol or a timeout.",
		float64(logins.Failed))
}
