package proxy

import (
	"slices"
	"sync"
)

// releaseGrant says which standby gets the held tail in a handover. Only one
// stream has it at a time, even if several share the name.
type releaseGrant struct {
	mu     sync.Mutex
	name   string
	holder *stream
}

// grant names the standby, and lets it in if it is already streaming. Any
// earlier grant has been revoked.
func (g *releaseGrant) grant(name string, streams *streamSet) {
	g.mu.Lock()
	g.name = name
	g.mu.Unlock()
	g.offerAll(streams)
}

// offerAll tries the newest first: an older stream of the same standby is a dead one.
func (g *releaseGrant) offerAll(streams *streamSet) {
	for _, s := range slices.Backward(streams.all()) {
		g.offer(s)
	}
}

func (g *releaseGrant) revoke() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holder != nil {
		g.holder.reader.AllowReleased(false)
	}
	g.name, g.holder = "", nil
}

func (g *releaseGrant) names(name string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.name != "" && g.name == name
}

func (g *releaseGrant) offer(s *stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.name != "" && g.name == s.name && g.holder == nil {
		g.holder = s
		s.reader.AllowReleased(true)
		signal(s.wake)
	}
}

// withdraw passes the grant on from a stream that has ended.
func (g *releaseGrant) withdraw(s *stream, streams *streamSet) {
	g.mu.Lock()
	held := g.holder == s
	if held {
		g.holder = nil
	}
	g.mu.Unlock()
	if held {
		g.offerAll(streams)
	}
}
