package health

import (
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/status"
)

// judgement is a verdict in the making.
type judgement struct {
	Facts
	list
	// primary is nil unless the proxies' upstream has answered, and is a primary.
	primary *Server
	health  status.Health
}

// Judge gives the verdict on a group.
func Judge(facts Facts) status.Health {
	j := &judgement{
		Facts:  facts,
		list:   list{problems: []status.Problem{}},
		health: status.Health{At: facts.At, Heirs: []string{}, Servers: []status.Server{}, Proxies: []status.Member{}},
	}
	j.judgeCommits()
	j.judgeRecipe()
	j.judgeProxies()
	j.judgeServers()
	j.health.Problems = j.problems

	isAiling := func(m status.Member) bool { return hasError(m.Problems) }
	if j.health.Verdict == status.Sound && (len(j.problems) > 0 || slices.ContainsFunc(j.health.Proxies, isAiling)) {
		j.health.Verdict = status.Degraded
	}
	return j.health
}

// Standbys lists the clients of every proxy that has answered.
func (f Facts) Standbys() []status.Standby {
	standbys := []status.Standby{}
	for _, p := range f.Proxies {
		for _, client := range p.Doc.Clients {
			standbys = append(standbys, status.Standby{Proxy: p.label(), Client: client})
		}
	}
	return standbys
}

func (j *judgement) conclude(verdict, format string, args ...any) {
	j.health.Verdict = verdict
	j.health.Summary = fmt.Sprintf(format, args...)
}

func (j *judgement) judgeCommits() {
	upstream := j.upstream()
	silent := j.count(func(p Proxy) bool { return p.Err != nil })
	mayStream := j.count(func(p Proxy) bool { return p.isStreaming() || (p.Err != nil && !p.IsDown) })
	switch {
	case j.At.IsZero():
		j.conclude(status.Unknown, "the proxy has only just started, and has not asked yet")
	case upstream == nil && mayStream == 0 && silent < len(j.Proxies):
		j.conclude(status.Hanging, "no primary answers and no proxy streams, so no commit returns through the group")
		j.fail("commits", "%s", j.health.Summary).fix("start the primary, or fail over")
	case upstream == nil:
		j.conclude(status.Unknown, "the primary does not answer here, so whom its commits wait for is not known")
	case upstream.Role == status.RoleProxy:
		j.conclude(status.Unknown, "the upstream %s is another walproxy: ask there about commits", upstream.Address)
	case upstream.Role == status.RoleStandby:
		j.health.CommitsWait = new(false)
		j.conclude(status.Unprotected, "commits do not wait for the group: its upstream %s is a standby",
			upstream.Address)
	default:
		j.primary = upstream
		j.judgeRule(*upstream)
	}
}

func (j *judgement) judgeRule(primary Server) {
	if primary.Rule == nil {
		j.health.CommitsWait = new(false)
		j.judgeUnnamed(primary)
		return
	}
	t := j.tally(primary)
	need := primary.Rule.Need()
	isOff := primary.Level == "off" || primary.Level == "local"
	canBypass := primary.Rule.NamesAll() || t.outsiders >= need
	j.health.CommitsWait = new(!isOff && !canBypass && t.named > 0)
	switch {
	case !isOff && t.sure+t.doubtful < need:
		j.judgeShortfall(primary, t)
	case t.named == 0:
		j.judgeUnnamed(primary)
	case isOff:
		j.conclude(status.Unprotected, "commits do not wait for the group: %s has synchronous_commit = %s",
			primary.Address, primary.Level)
		j.warn("commits", "%s", j.health.Summary).fix("set synchronous_commit = on")
	case canBypass:
		j.conclude(status.Unprotected, "commits can return without the group: other standbys can meet %s on %s",
			primary.Rule, primary.Address)
		j.warn("commits", "%s", j.health.Summary).
			fix("name only proxies in synchronous_standby_names, and list them all in group.conninfo")
	case t.sure < need:
		j.conclude(status.Unknown, "commits hang unless %s can stream, which is not known: %s on %s has %d for sure",
			join(t.missing), primary.Rule, primary.Address, t.sure)
		j.warn("commits", "%s", j.health.Summary).fix("look at pg_stat_replication on %s", primary.Address)
	case j.isHeldByStalled(primary):
		j.conclude(status.Hanging, "commits hang: %s on %s waits for a stalled proxy before any spare",
			primary.Rule, primary.Address)
		j.fail("commits", "%s", j.health.Summary).fix("mend that proxy or stop it, and prefer ANY to FIRST")
	default:
		j.judgeSurplus(primary, t)
	}
}

// judgeUnnamed finds no problem with a lone proxy, which is often asynchronous on purpose.
func (j *judgement) judgeUnnamed(primary Server) {
	j.conclude(status.Unprotected,
		"commits do not wait for the group: the synchronous_standby_names of %s names no proxy", primary.Address)
	if j.onlyFansOut() {
		j.health.Summary += ", since Patroni's synchronous_mode owns it"
	} else if len(j.Proxies) > 1 {
		j.warn("commits", "%s", j.health.Summary).
			fix("name the proxies in it, on every server, as in ANY 2 (p1, p2, p3)")
	}
}

func (j *judgement) judgeShortfall(primary Server, t tally) {
	j.conclude(status.Hanging, "commits hang: %s on %s needs %d, and has %d",
		primary.Rule, primary.Address, primary.Rule.Need(), t.sure)
	if len(t.missing) > 0 {
		j.health.Summary += "; missing: " + join(t.missing)
	}
	j.fail("commits", "%s", j.health.Summary).
		fix("start or mend those that are missing, or correct the primary's synchronous_standby_names; " +
			"emptying it lets commits return, unprotected")
}

func (j *judgement) judgeSurplus(primary Server, t tally) {
	j.health.Spare = min(t.sure-primary.Rule.Need(), t.counting)
	spare := fmt.Sprintf("%d more proxies may fail", j.health.Spare)
	switch j.health.Spare {
	case 0:
		spare = "no proxy may fail"
	case 1:
		spare = "1 more proxy may fail"
	}
	j.conclude(status.Sound, "commits wait for the group, under %s on %s, and %s", primary.Rule, primary.Address, spare)
	const remedy = "start or mend what is missing, before another fails"
	switch {
	case len(t.missing) == 0:
	case t.doubtful > 0:
		j.warn("commits", "commits return, but perhaps not through %s", join(t.missing)).fix(remedy)
	default:
		j.warn("commits", "commits return, but not through %s", join(t.missing)).fix(remedy)
	}
}

// commitsWait reports that the group is known to be what keeps commits safe.
func (j *judgement) commitsWait() bool { return j.health.CommitsWait != nil && *j.health.CommitsWait }
