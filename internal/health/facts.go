package health

import (
	"cmp"
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
)

// Facts are what the servers and the proxies of a group said, at about one moment.
type Facts struct {
	At      time.Time
	Servers []Server
	Proxies []Proxy
	// Recipe is nil without Patroni, or if it has not answered. PatroniErr is why it has not.
	Recipe     *patroni.Verdict
	PatroniErr error
}

// Server is a host that the proxies may follow.
type Server struct {
	Address string
	// Err is why it has not answered. Without it, the rest is set.
	Err      error
	Role     string
	SystemID uint64
	Timeline uint32
	Flushed  status.LSN
	// Rule is its synchronous_standby_names, and Level its synchronous_commit.
	Rule  *quorum.Rule
	Level string
	// Senders are the names in its pg_stat_replication, or nil if they were not read.
	Senders []string
	// Obstacle is why a standby could not take a handover.
	Obstacle error
}

// Proxy is a member of the group.
type Proxy struct {
	Address string
	// Self marks the proxy of the configuration file.
	Self bool
	// IsUnlisted is set if that proxy is none of those that have answered at the addresses of group.conninfo.
	IsUnlisted bool
	// Name and Slot are those that it has upstream. Of a silent proxy they may not be known.
	Name, Slot string
	Instance   string
	// Err is why it has not answered. IsDown adds that nothing listens there: any other may still be streaming.
	Err    error
	IsDown bool
	Doc    status.Proxy
	// Goal is a position that its upstream had flushed, and Start what it had acknowledged just after.
	// It has had time to get there since. Both are zero if it was not timed.
	Start, Goal status.LSN
}

// WithOwn returns the facts with a newer document of the proxy itself.
func (f Facts) WithOwn(doc status.Proxy) Facts {
	f.Proxies = slices.Clone(f.Proxies)
	for i := range f.Proxies {
		p := &f.Proxies[i]
		if p.Self || (p.Instance != "" && p.Instance == doc.Instance) { // on a full disk it may have no socket
			p.Self = true
			p.Doc = doc
			p.Err = nil
			p.IsDown = false
		}
	}
	return f
}

func (p Proxy) label() string { return cmp.Or(p.Name, p.Address) }

func (p Proxy) isStreaming() bool { return p.Err == nil && p.Doc.Upstream.State == status.Streaming }

// acknowledges reports a proxy that has no reason of its own to hold back.
func (p Proxy) acknowledges() bool {
	isLearning := p.Doc.Learner && p.Doc.Acknowledged == 0
	return p.isStreaming() && p.Doc.Quorum.Met && !isLearning
}

// trails lets pass the last byte of a shutdown checkpoint, which a proxy keeps back while a client lacks it.
// A primary's recovery from a crash ends in such a record, and no commit waits for it.
func (p Proxy) trails() bool { return p.acknowledges() && p.Doc.Acknowledged+1 < p.Goal }

func (p Proxy) isStalled() bool { return p.trails() && p.Doc.Acknowledged == p.Start }

// follows reports that a proxy streams from a server. Each proxy may have its own address for it.
func (f Facts) follows(p Proxy, s Server) bool {
	if !p.isStreaming() || s.Err != nil || p.Doc.SystemID != s.SystemID {
		return false
	}
	isItsHost := func(other Server) bool { return other.Address == p.Doc.Upstream.Host }
	if slices.ContainsFunc(f.Servers, isItsHost) {
		return isItsHost(s)
	}
	return s.Role == status.RolePrimary && p.Doc.Timeline == s.Timeline
}

// upstream returns the server whose commits are at stake: the one that most
// proxies follow or, if they follow none, the newest primary. It is nil if that one has not answered.
func (f Facts) upstream() (best *Server) {
	most := 0
	for i, s := range f.Servers {
		followers := f.count(func(p Proxy) bool { return f.follows(p, s) })
		if followers == 0 && (s.Role != status.RolePrimary || f.count(Proxy.isStreaming) > 0) {
			continue
		}
		if best == nil || followers > most || (followers == most && s.Timeline > best.Timeline) {
			best = &f.Servers[i]
			most = followers
		}
	}
	return best
}

func (f Facts) count(matches func(Proxy) bool) (n int) {
	for _, p := range f.Proxies {
		if matches(p) {
			n++
		}
	}
	return n
}
