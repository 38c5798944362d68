package health

import (
	"regexp"
	"testing"

	"github.com/walproxy/walproxy/internal/status"
)

func TestEachProblemHasALevelAndItsStep(t *testing.T) {
	upstream := func(reason string) func(*status.Proxy) {
		return func(d *status.Proxy) { d.Upstream = status.Upstream{State: status.Disconnected, Error: reason} }
	}
	refused := func(reason string) func(*status.Proxy) {
		return func(d *status.Proxy) { d.Refusals = []status.Refusal{{ApplicationName: "s", Error: reason}} }
	}
	for want, change := range map[string]func(*status.Proxy){
		"error upstream: it has not answered yet / make sure":     upstream(""),
		"error .* / promote the standby":                          upstream("fenced by a handover until"),
		"error .* / fail over .*resume --force":                   upstream("drops 3 commits held here"),
		"error .* / list the true primary":                        upstream("a is in recovery; b was deposed"),
		"error .* / start the primary":                            upstream("a is in recovery; cannot connect to b"),
		"error .* / if no other proxy .* `walproxy join --force`": upstream("is gone from the upstream"),
		"error .* / give each proxy an upstream.slot":             upstream(`slot "p1" is active for PID 1`),
		"error upstream: the disk is full / free some space":      upstream("the disk is full"),
		`error client "s" .* / point it at a proxy`:               refused("has already been removed"),
		`error client "s" .* / make the slot`:                     refused(`replication slot "s" does not exist`),

		"error learner: .* / .*walproxy join":         func(d *status.Proxy) { d.Learner = true },
		"error bad file / .*walproxy repair":          func(d *status.Proxy) { d.Damage = []string{"bad file"} },
		"error the disk of data_dir is full.* / free": func(d *status.Proxy) { d.Disk.SizeBytes = 1 << 30 },
		"error a promotion left 3 commits .* / save": func(d *status.Proxy) {
			d.Losses = []status.Loss{{Commits: 3}, {Commits: 2, Verdict: "accepted"}}
		},
		"error commits wait; missing: b / start": func(d *status.Proxy) {
			d.Quorum = status.Quorum{Rule: "ANY 2 (a, b)", Candidates: []string{"A"}, Reason: "commits wait"}
		},
		"warning .* lacks b / start": func(d *status.Proxy) {
			d.Quorum = status.Quorum{Rule: "ANY 1 (a, b)", Candidates: []string{"a"}, Met: true}
		},
		"warning slot s was invalidated .* / drop": func(d *status.Proxy) {
			d.Slots = []status.Slot{{Name: "s", Invalidated: true}}
		},
		"error contradicted / .*reload": func(d *status.Proxy) {
			d.Ahead = status.Ahead{Alarm: "contradicted", Reason: "x"}
		},
		"warning .*ahead: no tap / if":   func(d *status.Proxy) { d.Ahead.Reason = "no tap" },
		"warning PostgreSQL 99 .* / run": func(d *status.Proxy) { d.Upstream.ServerVersion = "99beta1" },
		"warning archive: denied / mend": func(d *status.Proxy) { d.Archive = &status.Archive{Error: "denied"} },
		"warning .*: listen / restart":   func(d *status.Proxy) { d.Reload.RestartKeys = []string{"listen"} },
	} {
		doc := soundDoc()
		change(&doc)
		got := Problems(doc)
		if len(got) != 1 || !regexp.MustCompile("^"+want).MatchString(got[0].Level+" "+got[0].Text+" / "+got[0].Fix) {
			t.Errorf("got %+v, want one like %q", got, want)
		}
	}
	if got := Problems(soundDoc()); len(got) != 0 {
		t.Errorf("a sound proxy has %+v", got)
	}
}
