package patroni

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/connstring"
)

// ProxyTag is the tag, set to true, that tells a proxy from a server in the member list.
const ProxyTag = "walproxy"

const defaultPort = 5432

// Cluster is Patroni's member list.
type Cluster struct {
	Members []Member `json:"members"`
	Paused  bool     `json:"pause"`
}

// Member is one entry of the list. Its text is Patroni's, and needs quoting wherever it is shown.
type Member struct {
	Name string `json:"name"`
	// Role is leader, standby_leader, sync_standby, quorum_standby or replica.
	Role string `json:"role"`
	// State is such as running, streaming, starting or stopped.
	State  string         `json:"state"`
	Host   string         `json:"host"`
	Port   uint16         `json:"port"`
	APIURL string         `json:"api_url"`
	Tags   map[string]any `json:"tags"`
}

// Cluster returns the member list.
func (c *Client) Cluster(ctx context.Context) (Cluster, error) {
	return askAny(ctx, c.settings.URLs, c.clusterAt)
}

func (c *Client) clusterAt(ctx context.Context, url string) (Cluster, error) {
	var cluster Cluster
	if err := c.call(ctx, http.MethodGet, url, "/cluster", nil, &cluster); err != nil {
		return Cluster{}, err
	}
	if len(cluster.Servers()) == 0 {
		return Cluster{}, fmt.Errorf("%s/cluster lists no server", url)
	}
	return cluster, nil
}

// Servers are the members that are PostgreSQL, and have an address.
func (c Cluster) Servers() []Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m Member) bool {
		return m.IsProxy() || !hostName.MatchString(m.Host)
	})
}

// hostName admits names and IP addresses, but no list of hosts or socket directory.
var hostName = regexp.MustCompile(`^[\w.:%-]{1,253}$`)

// Leader returns the member that holds the leader key.
func (c Cluster) Leader() (leader Member, found bool) {
	i := slices.IndexFunc(c.Members, Member.IsLeader)
	if i < 0 {
		return Member{}, false
	}
	return c.Members[i], true
}

// IsLeader is also true of a standby cluster's leader.
func (m Member) IsLeader() bool { return m.Role == "leader" || m.Role == "standby_leader" }

// IsProxy reports a member that is a walproxy.
func (m Member) IsProxy() bool { return isOn(m.Tags[ProxyTag]) }

// IsRunning reports that the member's PostgreSQL takes connections.
func (m Member) IsRunning() bool {
	return m.State == "running" || m.State == "streaming" || m.State == "in archive recovery"
}

// MayBePromoted is false for a member whose tags keep it out of every leader race.
func (m Member) MayBePromoted() bool { return !isOn(m.Tags["nofailover"]) }

// Address is where the member's PostgreSQL listens.
func (m Member) Address() connstring.Host {
	if m.Port == 0 {
		return connstring.Host{Name: m.Host, Port: defaultPort}
	}
	return connstring.Host{Name: m.Host, Port: m.Port}
}

// api returns the scheme, host and port of the member's REST API, or "" if it has none.
func (m Member) api() string {
	u, err := url.Parse(m.APIURL)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || !hostName.MatchString(u.Hostname()) {
		return ""
	}
	return u.Scheme + "://" + u.Host
}

// isOn reads a switch as Patroni does.
func isOn(value any) bool {
	return slices.Contains([]string{"true", "on", "yes", "1"}, strings.ToLower(fmt.Sprint(value)))
}

// Node is what one member says of itself.
type Node struct {
	// SystemID is empty until the member has a data directory.
	SystemID string `json:"database_system_identifier"`
	Patroni  struct {
		Version string `json:"version"`
		Scope   string `json:"scope"`
	} `json:"patroni"`
	Replication []Sender `json:"replication"`
}

// Sender is a row of a member's pg_stat_replication.
type Sender struct {
	Name  string `json:"application_name"`
	State string `json:"state"`
}

// Node asks a member's own API.
func (c *Client) Node(ctx context.Context, member Member) (Node, error) {
	if member.api() == "" {
		return Node{}, fmt.Errorf("the member %q has no usable api_url", member.Name)
	}
	return c.nodeAt(ctx, member.api())
}

func (c *Client) nodeAt(ctx context.Context, url string) (Node, error) {
	var node Node
	err := c.call(ctx, http.MethodGet, url, "/patroni", nil, &node)
	return node, err
}
