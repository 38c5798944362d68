package patroni

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/disk"
)

// rosterFile is in data_dir.
const rosterFile = "patroni-members"

// Roster is what a proxy keeps of the member list, so that it can start while Patroni is down.
type Roster struct {
	SystemID uint64   `json:"system_id,string"`
	Scope    string   `json:"scope"`
	Servers  []Server `json:"servers"`
}

// Server is a member that the proxy may follow.
type Server struct {
	Host string `json:"host"`
	Port uint16 `json:"port"`
	API  string `json:"api"`
	// Leader is the last one that Patroni named.
	Leader bool `json:"leader"`
}

func (s Server) address() connstring.Host { return connstring.Host{Name: s.Host, Port: s.Port} }

// LoadRoster returns an empty Roster if none is stored, and with any error.
func LoadRoster(dir disk.FS) (Roster, error) {
	if exists, err := disk.Exists(dir, rosterFile); !exists {
		return Roster{}, err
	}
	var r Roster
	if err := disk.ReadRecord(dir, rosterFile, &r); err != nil {
		return Roster{}, err
	}
	return r, nil
}

// Store replaces the stored Roster.
func (r Roster) Store(dir disk.FS) error { return disk.WriteRecord(dir, rosterFile, r) }

// Hosts returns the servers' addresses, and then any more of upstream.conninfo.
func (r Roster) Hosts(named []connstring.Host) (hosts []connstring.Host) {
	for _, server := range r.Servers {
		hosts = append(hosts, server.address())
	}
	for _, host := range named {
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func (r Roster) apisBesides(urls []string) (others []string) {
	for _, server := range r.Servers {
		if server.API != "" && !slices.Contains(urls, server.API) {
			others = append(others, server.API)
		}
	}
	return others
}

// serversOf forgets a member that has left the list at once: it may be promoted for a test next, and must
// not be followed. The leader stays until there is another, since it may well outlive its Patroni.
func (r Roster) serversOf(cluster Cluster) (servers []Server) {
	_, hasLeader := cluster.Leader()
	last := slices.IndexFunc(r.Servers, func(s Server) bool { return s.Leader })
	for _, member := range cluster.Servers() {
		address := member.Address()
		server := Server{Host: address.Name, Port: address.Port, API: member.api(), Leader: member.IsLeader()}
		if !hasLeader && last >= 0 && address == r.Servers[last].address() {
			server.Leader = true
		}
		servers = append(servers, server)
	}
	if !hasLeader && last >= 0 && !slices.ContainsFunc(servers, func(s Server) bool { return s.Leader }) {
		servers = append(servers, r.Servers[last])
	}
	return servers
}

// identify returns whose API a URL is, and fails if that is not the roster's cluster.
func (c *Client) identify(ctx context.Context, url string, known Roster, cluster Cluster) (Roster, error) {
	node, err := c.nodeAt(ctx, url)
	if err != nil {
		return Roster{}, err
	}
	found := Roster{Scope: node.Patroni.Scope, Servers: known.serversOf(cluster)}
	found.SystemID, err = strconv.ParseUint(node.SystemID, 10, 64)
	if err != nil {
		return Roster{}, fmt.Errorf("%s has no database yet", url)
	}
	isKnown := func(m Member) bool { return slices.Contains(known.Hosts(nil), m.Address()) }
	switch {
	case known.SystemID != 0 && found.SystemID != known.SystemID:
		return Roster{}, fmt.Errorf("%s is of another cluster: its system identifier is %d, and this proxy's is %d",
			url, found.SystemID, known.SystemID)
	// A cluster that was restored from our backup has our system identifier, and a newer timeline.
	case known.Scope != "" && found.Scope != known.Scope && !slices.ContainsFunc(cluster.Servers(), isKnown):
		return Roster{}, fmt.Errorf("%s is of another cluster: its scope is %q, and this proxy's is %q; "+
			"if the cluster has moved, stop the proxy and remove %s from its data_dir",
			url, found.Scope, known.Scope, rosterFile)
	}
	return found, nil
}

// Refresh returns the roster as it is now. Each round begins with another of patroni.urls, so that no member
// with a stale view has the last word. If none of them answers, the roster's own members are asked.
func (c *Client) Refresh(ctx context.Context, known Roster, round int) (Roster, error) {
	first := round % len(c.settings.URLs)
	urls := slices.Concat(c.settings.URLs[first:], c.settings.URLs[:first])
	urls = append(urls, known.apisBesides(urls)...)
	return askAny(ctx, urls, func(ctx context.Context, url string) (Roster, error) {
		cluster, err := c.clusterAt(ctx, url)
		if err != nil {
			return Roster{}, err
		}
		if slices.Equal(known.serversOf(cluster), known.Servers) { // and the member is spared a query
			return known, nil
		}
		return c.identify(ctx, url, known, cluster)
	})
}

// NamedHosts returns the hosts of upstream.conninfo, which under Patroni has none by default.
func NamedHosts(file *config.Run) ([]connstring.Host, error) {
	conninfo := connstring.Conninfo(file.Upstream.Conninfo)
	hosts, err := conninfo.Hosts()
	if err != nil {
		return nil, fmt.Errorf("upstream.conninfo: %w", err)
	}
	if file.Patroni.Enabled() && !conninfo.NamesHosts() {
		return nil, nil
	}
	return hosts, nil
}

// Hosts returns the hosts that a proxy with a file would follow, with Patroni or without. If Patroni
// does not answer, it returns that error along with the hosts that the proxy would start with.
func Hosts(ctx context.Context, file *config.Run) ([]connstring.Host, error) {
	named, err := NamedHosts(file)
	if err != nil || !file.Patroni.Enabled() {
		return named, err
	}
	client, err := NewClient(file.Patroni)
	if err != nil {
		return named, err
	}
	stored, _ := LoadRoster(disk.Dir(file.DataDir)) // this user may be unable to read it
	fresh, err := client.Refresh(ctx, stored, 0)
	if err != nil {
		return stored.Hosts(named), err
	}
	return fresh.Hosts(named), nil
}
