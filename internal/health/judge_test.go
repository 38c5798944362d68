package health

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
)

var errSilent = errors.New("timeout")

func parseRule(text string) *quorum.Rule {
	rule, err := quorum.Parse(text)
	if err != nil {
		panic(err)
	}
	return rule
}

func soundDoc() status.Proxy {
	return status.Proxy{
		SystemID: 7, Timeline: 1, Confirmed: 100, Durable: 100, Acknowledged: 100,
		Upstream: status.Upstream{State: status.Streaming, Host: "db1"},
		Quorum:   status.Quorum{Met: true},
	}
}

// soundGroup is the recommended layout, as p1 sees it.
func soundGroup() Facts {
	rule := parseRule("ANY 2 (p1, p2, p3)")
	facts := Facts{At: time.Unix(1e9, 0), Servers: []Server{
		{Address: "db1", Role: status.RolePrimary, SystemID: 7, Timeline: 1, Flushed: 100, Rule: rule, Level: "on"},
		{Address: "db2", Role: status.RoleStandby, SystemID: 7, Timeline: 1, Flushed: 100, Rule: rule, Level: "on"},
	}}
	for _, name := range []string{"p1", "p2", "p3"} {
		facts.Proxies = append(facts.Proxies,
			Proxy{Address: "host-" + name, Self: name == "p1", Name: name, Slot: name, Doc: soundDoc()})
	}
	return facts
}

// A change is one event in a sound group. Proxies are numbered from 1, as in their names.
type change func(*Facts)

func proxy(n int, edit func(*Proxy)) change { return func(f *Facts) { edit(&f.Proxies[n-1]) } }

func primary(edit func(*Server)) change { return func(f *Facts) { edit(&f.Servers[0]) } }

func standby(edit func(*Server)) change { return func(f *Facts) { edit(&f.Servers[1]) } }

func silent(n int) change {
	return proxy(n, func(p *Proxy) { *p = Proxy{Address: p.Address, Err: errSilent} })
}

func down(n int) change {
	return proxy(n, func(p *Proxy) { *p = Proxy{Address: p.Address, Err: errors.New("refused"), IsDown: true} })
}

func cutOff(n int, state, reason string) change {
	return proxy(n, func(p *Proxy) { p.Doc.Upstream = status.Upstream{State: state, Error: reason} })
}

func stalled(n int) change {
	return proxy(n, func(p *Proxy) { p.Start, p.Goal, p.Doc.Confirmed = 100, 200, 200 })
}

func holding(n int) change {
	return proxy(n, func(p *Proxy) { p.Start, p.Goal, p.Doc.Acknowledged = 99, 100, 99 })
}

func sees(n int, servers ...status.Server) change {
	return proxy(n, func(p *Proxy) { p.Doc.Health = &status.Health{Servers: servers} })
}

func rule(text string) change { return primary(func(s *Server) { s.Rule = parseRule(text) }) }

func level(text string) change { return primary(func(s *Server) { s.Level = text }) }

func senders(names ...string) change { return primary(func(s *Server) { s.Senders = names }) }

func recipe(v patroni.Verdict) change { return func(f *Facts) { f.Recipe = &v } }

func lone(f *Facts) { f.Proxies, f.Servers = f.Proxies[:1], f.Servers[:1] }

func noPrimary(f *Facts) { f.Servers[0] = Server{Address: "db1", Err: errSilent} }

func judgeAfter(changes []change) status.Health {
	facts := soundGroup()
	for _, change := range changes {
		change(&facts)
	}
	return Judge(facts)
}

// describe has the summary, and a line for each problem as p1's status would list it.
func describe(t *testing.T, health status.Health) string {
	doc := soundDoc()
	doc.Health = &health
	lines := []string{health.Summary}
	for _, problem := range Problems(doc) {
		if problem.Fix == "" {
			t.Errorf("%q has no fix", problem.Text)
		}
		lines = append(lines, problem.Level+": "+problem.Text)
	}
	return strings.Join(lines, "\n")
}

func TestVerdicts(t *testing.T) {
	const sound, degraded, hanging = status.Sound, status.Degraded, status.Hanging
	const unprotected, unknown = status.Unprotected, status.Unknown
	fenced := func(n int) change { return cutOff(n, status.Fenced, "fenced by a handover") }
	learning := func(p *Proxy) { p.Doc.Learner, p.Doc.Acknowledged = true, 0 }
	noQuorum := func(p *Proxy) { p.Doc.Quorum = status.Quorum{Rule: "a", Reason: "commits wait"} }
	hookGone := patroni.Finding{Unsafe: true, Text: "the hook is gone: attach again"}
	for name, c := range map[string]struct {
		changes []change
		verdict string
		spare   int
		says    string
	}{
		"all well":        {nil, sound, 1, `\Acommits wait for the group.*1 more proxy may fail\z`},
		"a lone proxy":    {[]change{lone, rule("P1")}, sound, 0, `no proxy may fail\z`},
		"any one of them": {[]change{rule("ANY 1 (p1, p2, p3)")}, sound, 2, "2 more proxies"},
		"its own address for the primary": {
			[]change{proxy(2, func(p *Proxy) { p.Doc.Upstream.Host = "alias" })}, sound, 1, ""},
		"a tap that is down": {[]change{proxy(2, func(p *Proxy) { p.Doc.Tap.Error = "down" })}, sound, 1, ""},

		"one down":   {[]change{down(3)}, degraded, 0, "warning: commits return, but not through p3"},
		"one silent": {[]change{silent(3)}, degraded, 0, "perhaps not through p3"},
		"one fenced": {[]change{fenced(2)}, degraded, 0, "warning: p2: upstream: fenced"},
		"one that is catching up as a learner": {
			[]change{proxy(2, func(p *Proxy) { p.Doc.Learner = true })}, degraded, 1, "p2: learner"},
		"itself stalled":  {[]change{stalled(1)}, degraded, 0, "error: p1 has stopped acknowledging.*its disk"},
		"another stalled": {[]change{stalled(2)}, degraded, 0, "warning: p2 has stopped acknowledging"},
		"all keep back a shutdown checkpoint": {
			[]change{holding(1), holding(2), holding(3)}, sound, 1, ""},
		"one slow": {
			[]change{proxy(2, func(p *Proxy) { p.Start, p.Goal = 50, 200 })}, degraded, 1, "p2 is more than 2s behind"},
		"one left out": {[]change{rule("ANY 2 (p1, p2)")}, degraded, 0, "leaves out p3"},
		"itself not in the group": {
			[]change{proxy(1, func(p *Proxy) { p.IsUnlisted = true })}, degraded, 1, "a handover would miss it"},
		"one name twice": {
			[]change{proxy(3, func(p *Proxy) { p.Name = "P2" })}, degraded, 1, "error: .* both have the name"},
		"one slot twice": {
			[]change{proxy(3, func(p *Proxy) { p.Slot = "p2" })}, degraded, 1, "error: .* both use the slot p2"},
		"one of another cluster": {
			[]change{proxy(3, func(p *Proxy) { p.Doc.SystemID = 8 })}, degraded, 0, "error: .* another cluster"},
		"one on a second primary": {[]change{
			standby(func(s *Server) { s.Role = status.RolePrimary }),
			proxy(1, func(p *Proxy) { p.Doc.Upstream.Host = "db2" }),
		}, degraded, 0, "(?s)p1 streams from db2.*db2 is a primary too"},
		"a standby in the quorum": {
			[]change{rule("ANY 3 (p1, p2, p3, s)"), down(3), senders("p1", "p2", "s")}, unknown, 0, "unless p3, s"},
		"a standby that makes up the quorum": {
			[]change{rule("ANY 3 (p1, p2, p3, s)"), fenced(3), senders("p1", "p2", "s")},
			degraded, 0, "not through p3$"},

		"two down":   {[]change{down(2), down(3)}, hanging, 0, "error: commits hang.*missing: p2, p3"},
		"two fenced": {[]change{fenced(2), fenced(3)}, hanging, 0, "needs 2, and has 1"},
		"all fenced": {[]change{fenced(1), fenced(2), fenced(3)}, hanging, 0, "has 0"},
		"all down":   {[]change{down(1), down(2), down(3)}, hanging, 0, "missing: p1, p2, p3"},
		"two silent, and gone from the primary": {
			[]change{silent(2), silent(3), senders("p1", "walproxy health")}, hanging, 0, "commits hang"},
		"one down and one learning":         {[]change{down(3), proxy(2, learning)}, hanging, 0, "missing: p2, p3"},
		"one down and one without a quorum": {[]change{down(3), proxy(2, noQuorum)}, hanging, 0, "missing: p2, p3"},
		"two stalled":                       {[]change{stalled(2), stalled(3)}, hanging, 0, "missing: p2, p3"},
		"remote_apply":                      {[]change{level("remote_apply")}, hanging, 0, "error: .*p1 has no quorum"},
		"a misspelt name":                   {[]change{lone, rule("pl"), senders("p1")}, hanging, 0, "missing: pl"},
		"the first in line stalled": {
			[]change{rule("FIRST 2 (p1, p2, p3)"), stalled(2)}, hanging, 0, "waits for a stalled proxy"},
		"a named standby is gone": {
			[]change{lone, rule("FIRST 2 (p1, s)"), senders("p1")}, hanging, 0, "missing: s"},
		"no primary": {[]change{noPrimary, fenced(1), fenced(2), down(3)}, hanging, 0, "error: no primary"},

		"no rule":                  {[]change{rule("")}, unprotected, 0, "warning: .*names no proxy"},
		"an asynchronous proxy":    {[]change{lone, rule("")}, unprotected, 0, `\A[^\n]*names no proxy\z`},
		"a rule for others":        {[]change{rule("s")}, unprotected, 0, "names no proxy"},
		"a rule for anyone":        {[]change{rule("ANY 2 (*)")}, unprotected, 0, "without the group"},
		"enough others":            {[]change{rule("ANY 2 (p1, p2, p3, s, t)")}, unprotected, 0, "without the group"},
		"a standby second in line": {[]change{lone, rule("p1, s")}, unprotected, 0, "without the group"},
		"synchronous_commit off":   {[]change{level("off"), down(2), down(3)}, unprotected, 0, "= off"},
		"synchronous_commit local": {[]change{level("local")}, unprotected, 0, "= local"},
		"behind a standby": {
			[]change{lone, primary(func(s *Server) { s.Role = status.RoleStandby })}, unprotected, 0, "is a standby"},

		"two silent":                      {[]change{silent(2), silent(3)}, unknown, 0, "unless p2, p3"},
		"two silent, and still connected": {[]change{silent(2), silent(3), senders("p1", "p2")}, unknown, 0, "unless"},
		"a silent primary":                {[]change{noPrimary}, unknown, 0, "error: the server db1"},
		"a primary with no walsender to spare": {
			[]change{noPrimary, primary(func(s *Server) { s.Err = &pgconn.PgError{} })},
			unknown, 0, "warning: the server"},
		"nobody answers": {[]change{noPrimary, down(1), down(2), down(3)}, unknown, 0, ""},
		"only a deposed primary answers": {[]change{
			lone, rule("p1"), proxy(1, func(p *Proxy) { p.Doc.Timeline, p.Doc.Upstream.Host = 2, "db3" }),
		}, unknown, 0, "does not answer here"},
		"behind a proxy": {
			[]change{lone, primary(func(s *Server) { s.Role = status.RoleProxy })}, unknown, 0, "ask there"},
		"not asked yet": {[]change{func(f *Facts) { *f = Facts{} }}, unknown, 0, "just started"},

		"attached": {[]change{recipe(patroni.Verdict{Attached: true})}, sound, 1, ""},
		"Patroni's hook is gone": {
			[]change{recipe(patroni.Verdict{Attached: true, Drift: []patroni.Finding{hookGone}})},
			unprotected, 1, `\Athe hook is gone\nerror: the hook is gone\z`},
		"a harmless drift": {
			[]change{recipe(patroni.Verdict{Attached: true, Drift: []patroni.Finding{{Text: "a slot is gone"}}})},
			degraded, 1, "warning: a slot is gone"},
		"Patroni is down": {[]change{func(f *Facts) { f.PatroniErr = errSilent }}, degraded, 1, "Patroni's members"},
		"Patroni's synchronous_mode": {
			[]change{rule("m2"), recipe(patroni.Verdict{SynchronousMode: true, Drift: []patroni.Finding{{}}})},
			unprotected, 0, `\A[^\n]*synchronous_mode owns it\z`},
	} {
		t.Run(name, func(t *testing.T) {
			health := judgeAfter(c.changes)
			said := describe(t, health)
			saysIt := regexp.MustCompile("(?m)" + c.says).MatchString(said)
			if health.Verdict != c.verdict || health.Spare != c.spare || !saysIt {
				t.Errorf("got %s with %d to spare, want %s with %d and %q:\n%s",
					health.Verdict, health.Spare, c.verdict, c.spare, c.says, said)
			}
			if health.Verdict == hanging && !hasError(health.Problems) {
				t.Errorf("commits hang, and there is no error:\n%s", said)
			}
		})
	}
}

func TestHeirs(t *testing.T) {
	db1, refusing := status.Server{Address: "db1"}, status.Server{Address: "db2", Error: "no pg_hba.conf entry"}
	for name, c := range map[string]struct {
		changes []change
		isHeir  bool
		warning string
	}{
		"all well":                   {nil, true, ""},
		"another address for it":     {[]change{sees(2, db1, status.Server{Address: "alias"})}, true, ""},
		"one proxy does not list it": {[]change{sees(2, db1)}, true, "p2 could not follow db2"},
		"two cannot log in": {
			[]change{sees(2, db1), sees(3, db1, refusing)}, false, "would hang, since p2, p3"},
		"the plan fails": {
			[]change{standby(func(s *Server) { s.Obstacle = errors.New("forked") })}, false, "forked"},
		"it is down": {
			[]change{standby(func(s *Server) { s.Err = errSilent })}, false, "db2 does not answer"},
		"it has no rule":    {[]change{standby(func(s *Server) { s.Rule = nil })}, true, "will not wait"},
		"it would not wait": {[]change{standby(func(s *Server) { s.Level = "off" })}, true, "will not wait"},
	} {
		t.Run(name, func(t *testing.T) {
			health := judgeAfter(c.changes)
			said := describe(t, health)
			isSound := health.Verdict == status.Sound
			if slices.Contains(health.Heirs, "db2") != c.isHeir || isSound != (c.warning == "") ||
				!strings.Contains(said, c.warning) {
				t.Errorf("got %s with the heirs %v, want %q:\n%s", health.Verdict, health.Heirs, c.warning, said)
			}
		})
	}
}

func TestTheProxysOwnStateIsNeverStale(t *testing.T) {
	facts := soundGroup()
	lone(&facts)
	rule("p1")(&facts)
	now := soundDoc()
	now.Upstream = status.Upstream{State: status.Fenced, Error: "fenced by a handover"}
	if got := Judge(facts.WithOwn(now)).Verdict; got != status.Hanging {
		t.Errorf("a proxy that was fenced after the survey finds its group %s", got)
	}
	if got := Judge(facts).Verdict; got != status.Sound {
		t.Errorf("the survey's own facts have become %s", got)
	}
}
