package health

import (
	"strings"

	"github.com/walproxy/walproxy/internal/status"
)

// RemoteApplyRemedy is the step for a proxy without a quorum, on which commits wait for a replay.
const RemoteApplyRemedy = "list standbys in the proxy's own synchronous_standby_names, or use synchronous_commit = on"

func (j *judgement) judgeProxies() {
	for i, p := range j.Proxies {
		j.health.Proxies = append(j.health.Proxies, j.describeProxy(p))
		switch {
		case p.IsDown:
			j.warn("group", "the proxy %s is down: %v", p.label(), p.Err).
				fix("start it, or take it out of group.conninfo if it is gone for good")
		case p.Err != nil:
			j.warn("group", "the proxy %s does not answer: %v", p.label(), p.Err).
				fix("make sure that it runs and can be reached; `walproxy check` tests the login")
		default:
			j.judgeIdentity(p, j.Proxies[:i])
			j.judgePace(p)
			j.judgePart(p)
		}
	}
}

func (j *judgement) describeProxy(p Proxy) status.Member {
	member := status.Member{
		Address:      p.Address,
		Name:         p.Name,
		Self:         p.Self,
		State:        p.state(),
		Counts:       j.primary != nil && j.counts(p, *j.primary),
		Timeline:     p.Doc.Timeline,
		Acknowledged: p.Doc.Acknowledged,
		Clients:      len(p.Doc.Clients),
		Problems:     []status.Problem{},
	}
	if p.Err == nil {
		member.Problems = ownProblems(p.Doc)
	}
	if p.isStreaming() {
		member.Upstream = p.Doc.Upstream.Host
	}
	return member
}

func (p Proxy) state() string {
	switch {
	case p.IsDown:
		return status.Down
	case p.Err != nil:
		return status.Unknown
	case p.isStreaming() && p.Doc.Learner:
		return status.Learner
	case p.isStalled():
		return status.Stalled
	}
	return p.Doc.Upstream.State
}

// judgeIdentity finds a proxy that could be taken for another.
func (j *judgement) judgeIdentity(p Proxy, earlier []Proxy) {
	if j.primary != nil && p.Doc.SystemID != 0 && p.Doc.SystemID != j.primary.SystemID {
		j.fail("group", "%s is a proxy of another cluster than %s", p.Address, j.primary.Address).
			fix("correct group.conninfo, or its upstream.conninfo")
		return
	}
	if p.IsUnlisted {
		j.warn("group", "%s does not answer at any address of group.conninfo, so a handover would miss it", p.label()).
			fix("list every proxy there, this one too, with an admin's login")
	}
	for _, other := range earlier {
		if other.Err != nil {
			continue
		}
		if p.Name != "" && strings.EqualFold(p.Name, other.Name) {
			j.fail("group", "%s and %s both have the name %q upstream", other.Address, p.Address, p.Name).
				fix("give each an upstream.application_name of its own")
		}
		if p.Slot != "" && p.Slot == other.Slot {
			j.fail("group", "%s and %s both use the slot %s, so only one can stream", other.Address, p.Address, p.Slot).
				fix("give each an upstream.slot of its own")
		}
	}
}

// judgePace finds a proxy that is connected, and does not acknowledge what its upstream has flushed.
func (j *judgement) judgePace(p Proxy) {
	if !p.trails() {
		return
	}
	cause, remedy := p.bottleneck()
	if !p.isStalled() {
		j.warn("group", "%s is more than %s behind its upstream: %s", p.label(), patience, cause).fix("%s", remedy)
		return
	}
	level := status.Warning
	if p.Self {
		level = status.Error
	}
	j.add(level, "group", "%s has stopped acknowledging at %s: %s", p.label(), p.Doc.Acknowledged, cause).
		fix("%s", remedy)
}

func (p Proxy) bottleneck() (cause, remedy string) {
	var slow []string
	for _, client := range p.Doc.Clients {
		if client.Synchronous && client.Flush < min(p.Goal, p.Doc.Confirmed) {
			slow = append(slow, client.ApplicationName)
		}
	}
	switch {
	case p.Doc.Durable < min(p.Goal, p.Doc.Confirmed):
		return "its disk has not flushed the WAL", "look at the disk of its data_dir"
	case len(slow) > 0:
		return "its quorum waits for " + join(slow), "mend those standbys, or relax its synchronous_standby_names"
	}
	return "the WAL has not been stored there", "look at its network and its disk, or let it catch up"
}

// judgePart finds a proxy that runs, and is of no use to the primary's commits.
func (j *judgement) judgePart(p Proxy) {
	switch primary := j.primary; {
	case primary == nil || p.Name == "":
	case primary.Rule.Names(p.Name) && p.cannotApply(*primary):
		j.fail("commits", "the primary has synchronous_commit = remote_apply and %s has no quorum, "+
			"so commits wait for it forever", p.Name).fix(RemoteApplyRemedy)
	case p.isStreaming() && p.Doc.SystemID == primary.SystemID && !j.follows(p, *primary):
		j.warn("group", "%s streams from %s, not from the primary %s", p.Name, p.Doc.Upstream.Host, primary.Address).
			fix("list the same servers in each proxy's upstream.conninfo")
	case j.commitsWait() && !primary.Rule.Names(p.Name):
		j.warn("commits", "the synchronous_standby_names of %s leaves out %s", primary.Address, p.Name).
			fix("add it there, on every server")
	}
}
