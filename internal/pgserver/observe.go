package pgserver

import (
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/status"
)

// Status returns the counts as /status shows them.
func (s Stats) Status() status.Logins {
	return status.Logins{Connected: s.Connections, InProgress: s.Logins, Refused: s.Refused, Failed: s.FailedLogins}
}

// Collect reports the counts as metrics.
func (s Stats) Collect(m *metrics.Scrape) {
	m.Gauge("connections", "Network connections that have logged in.", float64(s.Connections))
	m.Gauge("logins_in_progress", "Network connections that are logging in.", float64(s.Logins))
	m.Counter("logins_refused_total", "Connections turned away at a limit.", float64(s.Refused))
	m.Counter("logins_failed_total", "Logins with a wrong password, a broken access rule, bad protocol or a timeout.", float64(s.FailedLogins))
}
