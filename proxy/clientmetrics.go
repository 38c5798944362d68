package proxy

import (
	"net"

	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/status"
)

// clientSeries names a client in metrics. It leaves out the port and the
// connection's id, so that a series goes on when its client reconnects.
type clientSeries struct{ name, host string }

// clientGroup sums up the clients that share a series, showing the worst of each lag.
type clientGroup struct {
	count, catchingUp      int
	memoryBytes, diskBytes uint64
	lags                   map[string]status.Lag
}

func (g *clientGroup) add(c status.Client) {
	g.count++
	if c.State != status.Streaming {
		g.catchingUp++
	}
	g.memoryBytes += c.MemoryBytes
	g.diskBytes += c.DiskBytes
	lags := map[string]*status.Lag{"sent": c.SentLag, "write": c.WriteLag, "flush": c.FlushLag, "replay": c.ReplayLag}
	for stage, lag := range lags {
		if lag != nil && lag.Bytes >= g.lags[stage].Bytes {
			g.lags[stage] = *lag
		}
	}
}

func collectClients(m *metrics.Scrape, clients []status.Client) {
	m.Gauge("clients", "Clients that are streaming.", float64(len(clients)))
	groups := map[clientSeries]*clientGroup{}
	for _, c := range clients {
		host, _, _ := net.SplitHostPort(c.Address) // streams come over TCP alone
		series := clientSeries{c.ApplicationName, host}
		if groups[series] == nil {
			groups[series] = &clientGroup{lags: map[string]status.Lag{}}
		}
		groups[series].add(c)
	}
	for series, g := range groups {
		g.collect(m, series)
	}
}

func (g *clientGroup) collect(m *metrics.Scrape, series clientSeries) {
	labels := func(more ...string) []string {
		return append([]string{"application_name", series.name, "client_addr", series.host}, more...)
	}
	m.Gauge("client_streams", "Streams with this name and address.", float64(g.count), labels()...)
	m.Gauge("client_catching_up", "Those that have not yet had to wait for WAL.", float64(g.catchingUp), labels()...)
	for source, bytes := range map[string]uint64{"memory": g.memoryBytes, "file": g.diskBytes} {
		m.Counter("client_sent_bytes_total", "WAL sent on the current connections.",
			float64(bytes), labels("source", source)...)
	}
	for stage, lag := range g.lags {
		m.Gauge("client_lag_bytes", "Confirmed WAL that has not reached a stage.",
			float64(lag.Bytes), labels("stage", stage)...)
		m.Gauge("client_lag_seconds", "The age of the oldest confirmed WAL that has not reached a stage.",
			lag.Seconds, labels("stage", stage)...)
	}
}
