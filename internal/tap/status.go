package tap

import (
	"cmp"
	"slices"

	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/status"
)

// Status is what a tap serves at /status.
type Status struct {
	SentBytes uint64        `json:"sent_bytes"`
	Clients   []Client      `json:"clients"`
	Logins    status.Logins `json:"logins"`
	Reload    status.Reload `json:"reload"`
}

// Client is a proxy that is streaming from the tap.
type Client struct {
	ID              uint32     `json:"id"`
	ApplicationName string     `json:"application_name"`
	Address         string     `json:"address"`
	Timeline        uint32     `json:"timeline"`
	Sent            status.LSN `json:"sent_lsn"`
}

func (s *Server) status() Status {
	doc := Status{
		SentBytes: s.sentBytes.Load(),
		Clients:   []Client{},
		Logins:    daemon.Logins(s.front),
		Reload:    s.daemon.LastReload(),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for sender := range s.senders {
		doc.Clients = append(doc.Clients, Client{
			ID:              sender.conn.ID,
			ApplicationName: sender.conn.ApplicationName(),
			Address:         sender.conn.Address(),
			Timeline:        sender.header.Timeline,
			Sent:            status.LSN(sender.sent.Load()),
		})
	}
	slices.SortFunc(doc.Clients, func(a, b Client) int { return cmp.Compare(a.ID, b.ID) })
	return doc
}

func (s *Server) collect(m *metrics.Scrape) {
	doc := s.status()
	var furthest status.LSN
	for _, client := range doc.Clients {
		furthest = max(furthest, client.Sent)
	}
	m.Flag("tap_ready", "Whether the tap can read its wal_dir.", s.ready() == nil)
	m.Gauge("tap_clients", "Proxies streaming from the tap.", float64(len(doc.Clients)))
	m.Gauge("tap_position_bytes", "The furthest position sent to a connected proxy.", float64(furthest))
	m.Counter("tap_sent_bytes_total", "Early WAL sent, before compression.", float64(doc.SentBytes))
	daemon.CollectLogins(m, doc.Logins)
}
