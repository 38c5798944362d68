package fanout

import (
	"slices"
	"sync"
)

// grant says which standby gets the tail that a handover released. Only one
// client has it at a time, even if several share the name.
type grant struct {
	mu     sync.Mutex
	name   string
	client *Client
}

// Grant names the standby, and lets it in if it is already streaming. Any
// earlier grant has been revoked.
func (set *Clients) Grant(name string) {
	set.grant.mu.Lock()
	set.grant.name = name
	set.grant.mu.Unlock()
	set.offerGrant()
}

// Revoke leaves every client with confirmed WAL alone.
func (set *Clients) Revoke() {
	g := &set.grant
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.client != nil {
		g.client.reader.AllowReleased(false)
	}
	g.name = ""
	g.client = nil
}

// IsGranted reports whether the released tail is for an application_name.
func (set *Clients) IsGranted(name string) bool {
	g := &set.grant
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.name != "" && g.name == name
}

// offerGrant tries the newest client first: an older one of the same standby is a dead one.
func (set *Clients) offerGrant() {
	for _, c := range slices.Backward(set.All()) {
		set.grant.offer(c)
	}
}

func (g *grant) offer(c *Client) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.name != "" && g.name == c.name && g.client == nil {
		g.client = c
		c.reader.AllowReleased(true)
		c.wake.Wake()
	}
}

// takeFrom frees the grant from a client that has ended, and reports whether it had it.
func (g *grant) takeFrom(c *Client) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.client != c {
		return false
	}
	g.client = nil
	return true
}
