package proxy

import (
	"github.com/walproxy/walproxy/internal/metrics"
	"github.com/walproxy/walproxy/internal/status"
)

// collectors report metrics at each scrape, all from one status document.
// They are added to by each file that defines some.
var collectors []func(m *metrics.Scrape, doc *status.Proxy)

func (s *Server) collect(m *metrics.Scrape) {
	doc := s.status()
	for _, collect := range collectors {
		collect(m, &doc)
	}
	s.reloads.Collect(m)
}
