package patroni

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

// settlingTime is how long proxies that have just started may take to be ready.
const settlingTime = 10 * time.Second

// proxyView is what a proxy said of itself.
type proxyView struct {
	lineage.Report
	followsPatroni bool
	// quorum is of its own standbys.
	quorum status.Quorum
}

// preflight finds what would make commits hang or leave them unprotected, and changes nothing.
func (o *operation) preflight(ctx context.Context) (recipe, error) {
	conninfos, err := o.proxyConninfos()
	if err != nil {
		return recipe{}, err
	}
	views, err := askProxies(ctx, conninfos)
	if err != nil {
		return recipe{}, err
	}
	o.known.SystemID = views[0].SystemID
	seen, err := o.look(ctx)
	if err != nil {
		return recipe{}, err
	}
	r, err := o.newRecipe(seen, views)
	if err != nil {
		return recipe{}, err
	}
	if err := o.client.touch(ctx, seen.url); err != nil {
		return recipe{}, err
	}
	leader, err := o.checkMembers(ctx, seen.cluster)
	if err != nil {
		return recipe{}, err
	}
	for _, view := range views {
		if !view.followsPatroni {
			o.say("warning: the proxy %q has no patroni.urls, and will not find a new member", view.Name)
		}
	}
	return r, o.awaitProxies(ctx, conninfos, leader)
}

func (o *operation) newRecipe(seen sight, views []proxyView) (r recipe, err error) {
	for _, view := range views {
		r.proxies = append(r.proxies, Proxy{Name: view.Name, Slot: view.Slot})
	}
	if err := checkNames(r.proxies, seen.cluster); err != nil {
		return recipe{}, err
	}
	d, err := newDraft(seen.config)
	if err != nil {
		return recipe{}, err
	}
	// What cannot be attached at all is worth more to know than what the hook lacks.
	var hookErr error
	r.hook, hookErr = o.newHook(seen, d.record)
	if err := r.refusal(d); err != nil {
		return recipe{}, err
	}
	return r, hookErr
}

// askProxies needs every proxy, since only the proxy knows its name and slot.
func askProxies(ctx context.Context, conninfos []connstring.Conninfo) ([]proxyView, error) {
	views := make([]proxyView, len(conninfos))
	for i, conninfo := range conninfos {
		var err error
		views[i], err = askProxy(ctx, conninfo)
		if err != nil {
			return nil, fmt.Errorf("every proxy of group.conninfo must answer, and hold WAL: %w", err)
		}
		if views[i].SystemID != views[0].SystemID {
			return nil, fmt.Errorf("the proxies %q and %q follow different clusters", views[0].Name, views[i].Name)
		}
	}
	return views, nil
}

func askProxy(ctx context.Context, conninfo connstring.Conninfo) (view proxyView, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client, err := consoleclient.Dial(ctx, conninfo)
	if err != nil {
		return view, err
	}
	defer client.Close()
	view.Report, err = client.Report(ctx, "SHOW FENCE")
	if err != nil {
		host, _ := conninfo.OnlyHost() // it has been dialled
		return view, fmt.Errorf("%s: %w", host, err)
	}
	doc, _, err := client.Status(ctx)
	if err != nil {
		return view, err
	}
	view.quorum = doc.Quorum
	settings, err := client.Run(ctx, "SHOW CONFIG")
	view.followsPatroni = slices.ContainsFunc(settings, func(row consoleclient.Row) bool {
		return row["key"] == "patroni.urls" && row["value"] != ""
	})
	return view, err
}

// checkNames refuses a name or a slot that two would share. Two standbys of one name are two votes.
func checkNames(proxies []Proxy, cluster Cluster) error {
	for i, p := range proxies {
		if protocol.CheckSlotName(p.Slot) != nil {
			return fmt.Errorf("the proxy %q has the slot %q, which is no slot's name", p.Name, p.Slot)
		}
		for _, other := range proxies[:i] {
			if strings.EqualFold(p.Name, other.Name) || p.Slot == other.Slot {
				return fmt.Errorf("group.conninfo lists the name %q or the slot %q twice: "+
					"give each proxy its own upstream.application_name and upstream.slot", p.Name, p.Slot)
			}
		}
		for _, member := range cluster.Servers() {
			if strings.EqualFold(p.Name, member.Name) || p.Slot == config.MemberSlot(member.Name) {
				return fmt.Errorf("the proxy %q has the name or the slot of the member %q: "+
					"change its upstream.application_name and upstream.slot", p.Name, member.Name)
			}
		}
	}
	return nil
}

// checkMembers returns the leader.
func (o *operation) checkMembers(ctx context.Context, cluster Cluster) (Member, error) {
	leader, found := cluster.Leader()
	if !found || !leader.IsRunning() {
		return Member{}, errors.New("the cluster has no running leader")
	}
	for _, member := range cluster.Servers() {
		if !member.MayBePromoted() && !member.IsLeader() {
			continue
		}
		node, err := o.client.Node(ctx, member)
		if err != nil {
			return Member{}, fmt.Errorf("cannot ask the member %q for its version: %w", member.Name, err)
		}
		if erasesNames(node.Patroni.Version) {
			return Member{}, fmt.Errorf("the member %q runs Patroni %q: versions 3.1.2 to 3.3.1 erase "+
				"synchronous_standby_names, so upgrade it to 3.3.2 or later", member.Name, node.Patroni.Version)
		}
	}
	var problems []error
	for _, answer := range o.showOnAll(ctx, cluster, namesSetting) {
		problems = append(problems, answer.err)
	}
	if err := errors.Join(problems...); err != nil {
		return Member{}, fmt.Errorf("upstream.conninfo must work on every member that may be promoted: %w", err)
	}
	return leader, nil
}

// erasesNames reports a Patroni that clears synchronous_standby_names unless its own synchronous_mode is on.
func erasesNames(version string) bool {
	v := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]) // what is missing is zero
	return slices.Compare(v, []int{3, 1, 2}) >= 0 && slices.Compare(v, []int{3, 3, 1}) <= 0
}

// awaitProxies waits until each proxy would acknowledge a commit of the leader's at once.
func (o *operation) awaitProxies(ctx context.Context, conninfos []connstring.Conninfo, leader Member) error {
	goal, err := o.flushedOn(ctx, leader)
	if err != nil {
		return err
	}
	level, err := o.show(ctx, leader, "synchronous_commit")
	if err != nil {
		return err
	}
	return persist(ctx, settlingTime, func() error {
		node, err := o.client.Node(ctx, leader)
		if err != nil {
			return err
		}
		views, err := askProxies(ctx, conninfos)
		for _, view := range views {
			err = errors.Join(err, view.unreadiness(node, goal, level))
		}
		return err
	})
}

func (o *operation) flushedOn(ctx context.Context, member Member) (wal.LSN, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := o.dial(ctx, member)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	identity, err := conn.Identify(ctx)
	return identity.Flushed, err
}

func (v proxyView) unreadiness(leader Node, goal wal.LSN, level string) error {
	var problem string
	switch {
	case v.Fenced():
		problem = "is fenced"
	case !slices.Contains(leader.Replication, Sender{Name: v.Name, State: "streaming"}):
		problem = "does not stream from the leader"
	case v.IsLearner():
		problem = "is a learner"
	case !v.quorum.Met:
		problem = "lacks the quorum of its own synchronous_standby_names"
	case level == "remote_apply" && v.quorum.Rule == "":
		problem = "has no synchronous_standby_names, so commits at the leader's remote_apply would wait forever"
	case v.Confirmed < goal:
		problem = "is behind the leader"
	default:
		return nil
	}
	return fmt.Errorf("the proxy %q %s: see its `walproxy status`", v.Name, problem)
}
