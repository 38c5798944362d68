package health

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/handover"
	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/internal/status"
)

const (
	// stepTimeout is how long a silent host holds up each of a survey's three steps.
	stepTimeout = 3 * time.Second
	// patience is how long a proxy has to acknowledge what its upstream had flushed.
	patience     = 2 * time.Second
	pollInterval = 100 * time.Millisecond
)

// Survey is one look at a group. It only reads, and keeps no connection.
type Survey struct {
	File  *config.Run
	Hosts []connstring.Host
	// HostsErr is why Patroni may know of other Hosts.
	HostsErr error
	// Patroni is nil without patroni.urls.
	Patroni *patroni.Client
	// Members is empty for a lone proxy.
	Members []connstring.Conninfo
	// Known is a server that need not be asked, or nil.
	Known *Server
	// ComparesWAL is for the heirs. It reads up to a segment on each proxy, too much to do again and again.
	ComparesWAL bool
	// Refusals may be nil.
	Refusals *Refusals
}

// Look surveys the group of a configuration file, whether or not that file's proxy is running.
func Look(ctx context.Context, file *config.Run) (facts Facts, err error) {
	s := Survey{File: file, ComparesWAL: true}
	s.Members, err = file.Group.Members()
	if err != nil {
		return Facts{}, err
	}
	if file.Patroni.Enabled() {
		s.Patroni, err = patroni.NewClient(file.Patroni)
		if err != nil {
			return Facts{}, err
		}
	}
	limited, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	s.Hosts, s.HostsErr = patroni.Hosts(limited, file)
	if s.Patroni == nil && s.HostsErr != nil {
		return Facts{}, s.HostsErr
	}
	return s.Gather(ctx), nil
}

// Gather asks every server and proxy at once. Then it times the proxies, and tries each standby as an heir.
func (s Survey) Gather(ctx context.Context) Facts {
	var dynamic *patroni.Config
	var dynamicErr error
	var request sync.WaitGroup
	request.Go(func() { dynamic, dynamicErr = s.readDynamic(ctx) })

	servers, proxies := s.askAll(ctx)
	defer closeAll(servers, proxies)
	s.settleDoubts(ctx, servers, proxies)
	s.tryHeirs(ctx, servers, proxies)
	request.Wait()

	facts := collect(servers, proxies)
	facts.Recipe = inspectRecipe(dynamic, facts.Proxies)
	facts.PatroniErr = cmp.Or(s.HostsErr, dynamicErr)
	return facts
}

// settleDoubts finds out whether the proxies that stream keep up, and who else streams from the primary.
func (s Survey) settleDoubts(ctx context.Context, servers []*serverVisit, proxies []*proxyVisit) {
	facts := collect(servers, proxies)
	upstream := facts.upstream()
	if upstream == nil {
		return
	}
	var step sync.WaitGroup
	for _, p := range proxies {
		if facts.follows(p.Proxy, *upstream) {
			step.Go(func() { p.time(ctx, upstream.Flushed) })
		}
	}
	for _, server := range servers {
		if server.Address == upstream.Address && facts.needsSenders(*upstream) {
			step.Go(func() { server.Senders = s.readSenders(ctx, server.host) })
		}
	}
	step.Wait()
}

func (s Survey) askAll(ctx context.Context) (servers []*serverVisit, proxies []*proxyVisit) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var visits sync.WaitGroup
	servers = make([]*serverVisit, len(s.Hosts))
	for i, host := range s.Hosts {
		visits.Go(func() { servers[i] = s.askServer(ctx, host) })
	}
	proxies = make([]*proxyVisit, len(s.Members))
	for i, member := range s.Members {
		visits.Go(func() { proxies[i] = s.askMember(ctx, member) })
	}
	self := s.askSelf(ctx)
	visits.Wait()
	return servers, placeSelf(withoutRepeats(proxies), self)
}

// withoutRepeats takes a proxy that is listed under two addresses for one.
func withoutRepeats(all []*proxyVisit) (different []*proxyVisit) {
	for _, p := range all {
		if slices.ContainsFunc(different, p.isSame) {
			p.close()
			continue
		}
		different = append(different, p)
	}
	return different
}

// placeSelf marks the file's own proxy among the members, or adds it. If it is
// silent it cannot be found among them, and one of those that are silent is taken to be it.
func placeSelf(members []*proxyVisit, self *proxyVisit) []*proxyVisit {
	at := slices.IndexFunc(members, self.isSame)
	switch {
	case at >= 0:
		members[at].Self = true
		self.close()
		return members
	case self.Err != nil && len(members) > 0:
		return members
	}
	self.IsUnlisted = len(members) > 0
	return append(members, self)
}

// needsSenders reports that the proxies' own word does not settle who streams from a primary.
func (f Facts) needsSenders(primary Server) bool {
	if primary.Role != status.RolePrimary || primary.Rule == nil {
		return false
	}
	t := f.tally(primary)
	return t.sure < primary.Rule.Need() || t.outsiders > 0
}

// time waits for a proxy to acknowledge a position. One that falls silent meanwhile keeps its last word.
func (p *proxyVisit) time(ctx context.Context, goal status.LSN) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	p.Start = p.Doc.Acknowledged
	p.Goal = goal
	deadline := time.Now().Add(patience)
	for p.trails() && time.Now().Before(deadline) && backoff.Sleep(ctx, pollInterval) {
		doc, _, err := p.console.Status(ctx)
		if err != nil {
			return
		}
		p.Doc = doc
	}
}

// tryHeirs counts on the proxies that `walproxy handover --config` would find.
func (s Survey) tryHeirs(ctx context.Context, servers []*serverVisit, proxies []*proxyVisit) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var reached []*handover.Contact
	named := 0
	for _, p := range proxies {
		if p.IsUnlisted {
			continue
		}
		named++
		if p.report != nil {
			reached = append(reached, &handover.Contact{Host: p.label(), Console: p.console, Report: *p.report})
		}
	}
	var trials sync.WaitGroup
	defer trials.Wait()
	for _, server := range servers {
		if server.conn == nil {
			continue
		}
		prospect := handover.Prospect{
			Standby:     server.conn,
			Identity:    server.identity,
			Rule:        server.Rule,
			Reached:     reached,
			Named:       named,
			ComparesWAL: s.ComparesWAL,
		}
		trials.Go(func() { server.Obstacle = prospect.Obstacle(ctx) })
	}
}

func collect(servers []*serverVisit, proxies []*proxyVisit) Facts {
	facts := Facts{At: time.Now()}
	for _, s := range servers {
		facts.Servers = append(facts.Servers, s.Server)
	}
	for _, p := range proxies {
		facts.Proxies = append(facts.Proxies, p.Proxy)
	}
	return facts
}

func closeAll(servers []*serverVisit, proxies []*proxyVisit) {
	var goodbyes sync.WaitGroup
	for _, s := range servers {
		if s.conn != nil {
			goodbyes.Go(s.conn.Close)
		}
	}
	for _, p := range proxies {
		goodbyes.Go(p.close)
	}
	goodbyes.Wait()
}
