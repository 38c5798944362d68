package groupsim

// This file stands in for buffer/ahead.go.

import "github.com/walproxy/walproxy/internal/wal"

// trust is what the tap has earned on one stream.
type trust struct {
	// horizon is zero until the tap has connected.
	horizon, firstNew wal.LSN
	// ahead ends the early WAL that may be acknowledged.
	ahead wal.LSN
}

// vouch follows the tap's delivery of all that the primary has written.
func (p *proxy) vouch() {
	t := &p.stream.trust
	end := p.stream.server.end()
	switch {
	case t.horizon == 0:
		t.horizon = end
	case t.firstNew == 0 && end > t.horizon:
		t.firstNew = end
	case t.firstNew != 0 && p.log.mark >= t.firstNew:
		t.ahead = end
		p.log.ahead = end
	}
}

// commitAhead has a commit return that no walsender has sent.
func (w *world) commitAhead(s *server) {
	for _, p := range w.proxies {
		if !w.oneIn(4) {
			p.acknowledge()
		}
	}
	if !w.oneIn(4) {
		s.flush()
	}
}

// outlastFlushes is what acknowledging ahead assumes: to replace a disk takes longer than a primary's
// flush. So a learner's upstream has flushed every commit that the lost disk acknowledged.
func (w *world) outlastFlushes() {
	for _, s := range w.servers {
		s.flush()
	}
}
