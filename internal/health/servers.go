package health

import (
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
)

func (j *judgement) judgeServers() {
	for _, s := range j.Servers {
		shown := status.Server{
			Address:           s.Address,
			Role:              s.Role,
			Timeline:          s.Timeline,
			Flushed:           s.Flushed,
			Rule:              s.Rule.String(),
			SynchronousCommit: s.Level,
		}
		switch {
		case s.Err != nil:
			shown = status.Server{Address: s.Address, Role: status.Unknown, Error: s.Err.Error()}
			j.judgeSilence(s)
		case s.Role == status.RoleStandby:
			shown.Obstacle = j.judgeHeir(s)
		case s.Role == status.RolePrimary && j.primary != nil && s.Address != j.primary.Address:
			j.warn("servers", "%s is a primary too, beside %s", s.Address, j.primary.Address).
				fix("stop the deposed one, and rewind it")
		}
		j.health.Servers = append(j.health.Servers, shown)
	}
}

// judgeSilence does not wait for upstream.timeout to call a stream dead whose host has fallen silent.
// A host that refuses a second login has at least answered.
func (j *judgement) judgeSilence(s Server) {
	isFed := func(p Proxy) bool { return p.Self && p.isStreaming() && p.Doc.Upstream.Host == s.Address }
	if j.count(isFed) > 0 && !pgclient.IsRefusal(s.Err) {
		j.fail("servers", "the server %s, from which this proxy streams, does not answer: %v", s.Address, s.Err).
			fix("make sure that it is running, and that this host can reach it")
		return
	}
	j.warn("servers", "the server %s does not answer: %v", s.Address, s.Err).
		fix("start it and let this proxy log in, or stop listing it if it is gone for good")
}

// judgeHeir returns why a standby could not take a handover, or nothing.
func (j *judgement) judgeHeir(s Server) (obstacle string) {
	blind, able := j.reach(s)
	switch {
	case s.Obstacle != nil:
		obstacle = s.Obstacle.Error()
	case len(blind) > 0 && able < max(1, s.Rule.Need()):
		obstacle = fmt.Sprintf("its commits would hang, since %s cannot log in to it", join(blind))
	default:
		j.health.Heirs = append(j.health.Heirs, s.Address)
	}
	// Where commits do not wait for the group, nobody counts on a handover.
	if !j.commitsWait() {
		return obstacle
	}
	const admit = "list it in each proxy's upstream.conninfo, and admit them in its pg_hba.conf"
	switch {
	case s.Obstacle != nil:
		j.warn("handover", "%s could not take a handover: %s", s.Address, obstacle).
			fix("mend that, and try `walproxy handover --dry-run` on it")
	case obstacle != "":
		j.warn("handover", "%s could not take a handover: %s", s.Address, obstacle).fix(admit)
	case len(blind) > 0:
		j.warn("handover", "%s could not follow %s after a promotion", join(blind), s.Address).fix(admit)
	case s.Rule.String() != j.primary.Rule.String() && !j.wouldWait(s):
		j.warn("handover", "once %s is promoted, its commits will not wait for the group", s.Address).
			fix("give it the primary's synchronous_standby_names")
	case s.Level == "off" || s.Level == "local":
		j.warn("handover", "once %s is promoted, its commits will not wait: it has synchronous_commit = %s",
			s.Address, s.Level).fix("set synchronous_commit = on there")
	}
	return obstacle
}

func (j *judgement) wouldWait(s Server) bool {
	return s.Rule != nil && !s.Rule.NamesAll() && j.tally(s).outsiders < s.Rule.Need()
}

// reach returns the proxies that say that they cannot log in to a server, and
// how many others there are. Those that its rule leaves out play no part.
func (j *judgement) reach(s Server) (blind []string, able int) {
	for _, p := range j.Proxies {
		switch {
		case p.Err != nil, s.Rule != nil && !s.Rule.Names(p.Name):
		case !p.Self && j.isBlindTo(p, s):
			blind = append(blind, p.label())
		default:
			able++
		}
	}
	return blind, able
}

// isBlindTo goes by the proxy's own last look. An address that only it has may be another way to the server.
func (j *judgement) isBlindTo(p Proxy, s Server) bool {
	if p.Doc.Health == nil || len(p.Doc.Health.Servers) == 0 {
		return false
	}
	for _, theirs := range p.Doc.Health.Servers {
		isShared := slices.ContainsFunc(j.Servers, func(ours Server) bool { return ours.Address == theirs.Address })
		if theirs.Error == "" && (theirs.Address == s.Address || !isShared) {
			return false
		}
	}
	return true
}
