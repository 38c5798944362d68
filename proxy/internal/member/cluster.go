package member

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/configfile"
	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/internal/wal"
)

// This file is what Patroni's keys say, and what follows from them. It does no I/O.

// entry is the value of a member's key.
type entry struct {
	ConnURL string `json:"conn_url"`
	APIURL  string `json:"api_url"`
	State   string `json:"state"`
	Role    string `json:"role"`
	// Version is Patroni's. A proxy has none.
	Version     string         `json:"version,omitempty"`
	Tags        map[string]any `json:"tags"`
	Timeline    uint32         `json:"timeline"`
	Position    wal.LSN        `json:"xlog_location"`
	Received    wal.LSN        `json:"receive_lsn"`
	Replication string         `json:"replication_state,omitempty"`
	// Paused is what `patronictl pause --wait` waits for.
	Paused bool `json:"pause,omitempty"`
}

// proxyTags keep a proxy out of leader races, load balancers and synchronous_mode's choice.
var proxyTags = map[string]any{patroni.ProxyTag: true, "nofailover": true, "noloadbalance": true, "nosync": true}

func (e entry) isProxy() bool { return patroni.Member{Tags: e.Tags}.IsProxy() }

func (e entry) replicatesFrom() string {
	name, _ := e.Tags["replicatefrom"].(string)
	return name
}

// cluster is Patroni's keys at one moment.
type cluster struct {
	// systemID is empty until a member has made the cluster.
	systemID string
	leader   string
	config   patroni.Config
	members  map[string]entry
}

func (c cluster) isPaused() bool { return c.config.Get("pause") == true }

func (c cluster) isPermanent(slot string) bool {
	permanent, _ := c.config.Get("slots").(map[string]any)
	_, listed := permanent[slot]
	return listed
}

// checkPlace refuses a cluster that is not the log's, and a name that is another member's.
func (c cluster) checkPlace(name string, own entry, systemID uint64) error {
	holder, taken := c.members[name]
	switch {
	case c.systemID == "":
		return errors.New("etcd has no Patroni cluster under patroni.etcd3.namespace and scope")
	case c.systemID != strconv.FormatUint(systemID, 10):
		return fmt.Errorf("patroni.etcd3.scope names the cluster %.30q, and this proxy follows %d",
			c.systemID, systemID)
	case taken && (!holder.isProxy() || holder.ConnURL != own.ConnURL):
		return fmt.Errorf("another member has the name %q: change upstream.application_name", name)
	}
	return nil
}

// isLeftBehind reports a stream that brings nothing though the leader has more,
// as one from a deposed primary does, or from the proxy's own standby.
func (c cluster) isLeftBehind(own entry, before wal.LSN) bool {
	leader := c.members[c.leader]
	return own.Position == before && (leader.Timeline > own.Timeline || leader.Position > own.Position)
}

// followers are the members that stream from a proxy while it has its key.
func (c cluster) followers(proxy string) (names []string) {
	for name, m := range c.members {
		if m.replicatesFrom() == proxy && name != c.leader && !m.isProxy() {
			names = append(names, name)
		}
	}
	return names
}

// checkFollowers refuses to call a member away from the leader for WAL that the proxy lacks.
func (c cluster) checkFollowers(proxy string, oldest wal.LSN) error {
	for _, name := range c.followers(proxy) {
		if at := c.members[name].Position; at != 0 && at < oldest {
			return fmt.Errorf("the member %q needs older WAL than this proxy has, and must first catch up", name)
		}
	}
	return nil
}

// patroni4SlotsTTL is the default of member_slots_ttl, which came with Patroni 4.
const patroni4SlotsTTL = 30 * time.Minute

// slotsTTL is how long the leader would keep the slot of a member whose key has gone.
func (c cluster) slotsTTL() time.Duration {
	major, _, _ := strings.Cut(c.members[c.leader].Version, ".")
	if n, _ := strconv.Atoi(major); n < 4 {
		return 0
	}
	text := fmt.Sprint(c.config.Get("member_slots_ttl"))
	for _, spelling := range []string{text, text + "s"} { // a bare number is seconds
		if ttl, err := configfile.ParseDuration(spelling); err == nil {
			return ttl
		}
	}
	return patroni4SlotsTTL
}

// whereabouts are those of the member that a slot was made for.
type whereabouts int

const (
	// needsSlot is a member that follows a proxy, or has lost its proxy and found its WAL nowhere else.
	needsSlot whereabouts = iota
	hasLeft
	isAbsent
)

// idleSlot is a member's slot that has no client.
type idleSlot struct {
	name    string
	restart wal.LSN
}

// locate finds the member of a slot. isOurs tells the proxies that may share their slots with this one.
func (c cluster) locate(slot idleSlot, confirmed wal.LSN, isOurs func(proxy string) bool) whereabouts {
	for name, m := range c.members {
		if config.MemberSlot(name) != slot.name {
			continue
		}
		source := m.replicatesFrom()
		_, isThere := c.members[source]
		hasMovedOn := m.Position > slot.restart || m.Position >= confirmed
		switch {
		case name == c.leader, source == "":
			return hasLeft
		case isThere && isOurs(source), !isThere && !hasMovedOn:
			return needsSlot
		}
		return hasLeft
	}
	return isAbsent
}
