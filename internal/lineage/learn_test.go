package lineage

import (
	"testing"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/quorum"
)

func peer(name string, standing ballot.Standing) Report {
	return Report{Name: name, Lineage: Lineage{History: root, Standing: standing}}
}

func TestWhenALearnerHasHeardEnough(t *testing.T) {
	rule, err := quorum.Parse("ANY 2 (p1, p2, p3)")
	if err != nil {
		t.Fatal(err)
	}
	p2 := peer("p2", ballot.Standing{})
	silent := []string{"db2:5432"}
	for name, c := range map[string]struct {
		silent []string
		peers  []Report
		want   bool
	}{
		"every host":               {nil, nil, true},
		"two members":              {silent, []Report{p2, peer("p3", ballot.Standing{})}, true},
		"one member":               {silent, []Report{p2}, false},
		"a member and a learner":   {silent, []Report{p2, peer("p3", ballot.Standing{CatchUp: 9})}, false},
		"a member and an outsider": {silent, []Report{p2, peer("far", ballot.Standing{})}, false},
	} {
		survey := Survey{Rule: rule, Name: "p1", GroupSize: 3, SilentHosts: c.silent, Peers: c.peers}
		if survey.HeardEnough() != c.want {
			t.Errorf("%s: heard enough is %t", name, !c.want)
		}
	}
}

func TestALearnerDoesNotServeADeposedPrimary(t *testing.T) {
	for name, c := range map[string]struct {
		// shown is the ballot of another host.
		shown   ballot.Ballot
		peer    ballot.Standing
		objects bool
	}{
		"nothing has happened":         {0, ballot.Standing{NewestTimeline: 1}, false},
		"a host shows a ballot":        {20, ballot.Standing{NewestTimeline: 1}, true},
		"that ballot was abandoned":    {20, ballot.Standing{NewestTimeline: 1, Promise: 20, Spent: 20}, false},
		"a peer awaits an heir":        {0, ballot.Standing{FencedTimeline: 1, Promise: 20}, true},
		"a peer has a plain fence":     {0, ballot.Standing{FencedTimeline: 1}, true},
		"a peer has seen a promotion":  {0, ballot.Standing{NewestTimeline: 2}, true},
		"a peer follows a higher heir": {0, ballot.Standing{Promise: 20, Spent: 20, Followed: 20}, true},
	} {
		survey := Survey{
			Upstream: heirAt(root, 0),
			Ballots:  map[string]ballot.Ballot{"db2:5432": c.shown},
			Peers:    []Report{peer("p2", c.peer)},
		}
		highest, objection := survey.Conclude()
		if (objection != nil) != c.objects || (objection == nil && highest != c.shown) {
			t.Errorf("%s: learned %s, %v", name, highest, objection)
		}
	}
}

func TestOneResumedProxyDoesNotEndAHandoverForALearner(t *testing.T) {
	survey := Survey{
		Upstream:  heirAt(root, 0),
		GroupSize: 3,
		Ballots:   map[string]ballot.Ballot{"db2:5432": 20},
		Peers:     []Report{peer("p2", ballot.Standing{Promise: 20, Spent: 20})},
	}
	if survey.HeardEnough() {
		t.Error("the learner does not wait for the proxy that the handover may have counted")
	}
	survey.Peers = append(survey.Peers, peer("p3", ballot.Standing{FencedTimeline: 1, Promise: 20}))
	if _, objection := survey.Conclude(); objection == nil {
		t.Error("the learner passes over a proxy that is still fenced")
	}
}

func TestALearnerDoesNotTakePatronisListForComplete(t *testing.T) {
	rule, err := quorum.Parse("ANY 2 (p1, p2, p3)")
	if err != nil {
		t.Fatal(err)
	}
	learning := ballot.Standing{Learning: true}
	for name, c := range map[string]struct {
		rule  *quorum.Rule
		peers []Report
		want  bool
	}{
		"the proxy that saw the heir may be the silent one": {rule, []Report{peer("p3", ballot.Standing{})}, false},
		"a new group":                {rule, []Report{peer("p2", learning), peer("p3", learning)}, true},
		"no commit waits for it yet": {nil, nil, true},
	} {
		survey := Survey{HostsVary: true, Rule: c.rule, Name: "p1", GroupSize: 3, Peers: c.peers}
		if survey.HeardEnough() != c.want {
			t.Errorf("%s: heard enough is %t", name, !c.want)
		}
	}
}
