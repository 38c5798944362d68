package plan

import (
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/quorum"
)

func named(names string) (proxies []*Proxy) {
	for name := range strings.FieldsSeq(names) {
		p := &Proxy{}
		p.Name, p.Learning = strings.CutSuffix(name, "?")
		proxies = append(proxies, p)
	}
	return proxies
}

func TestDerive(t *testing.T) {
	const recommended = "ANY 2 (p1, p2, p3)"
	for _, c := range []struct {
		rule  string
		asked int
		// reached are those of three proxies that answer. A "?" marks a learner.
		reached     string
		met, tooLow bool
	}{
		{recommended, 0, "p1 p3", true, false},
		{recommended, 0, "p1", false, false},
		{recommended, 0, "p1 p3?", false, false},
		{recommended, 0, "p1 far", false, false},
		{recommended, 3, "p1 p3", false, false},
		{recommended, 1, "p1 p3", true, true},
		{"ANY 1 (p1, p2, p3)", 0, "p1 p3", false, false},
		{"ANY 1 (p1, p2, p3)", 2, "p1 p3", true, true},
		{"FIRST 2 (P1, p2, p3)", 0, "p1 p3", true, false},
		{"ANY 3 (p1, p2, p3)", 0, "p2", true, false},
		{"ANY 2 (p1, p2, p3, db9)", 0, "p1 p2", false, false},
		{"ANY 2 (p1, p2, p3, heir)", 0, "p1 p2", true, false},
		{"ANY 2 (*)", 0, "p1 p2", false, false},
		{"", 0, "p1 p2", false, false},
		{"", 0, "p1 p2 p3", true, false},
		{"", 2, "p1 p2", true, false},
	} {
		rule, err := quorum.Parse(c.rule)
		if err != nil {
			t.Fatal(err)
		}
		reached := named(c.reached)
		need, err := Demand{Rule: rule, HeirName: "heir", Named: 3, Asked: c.asked}.Derive(reached)
		if need.MetBy(reached) != c.met || (err != nil) != c.tooLow {
			t.Errorf("%+v: the need is %d, met is %t: %v", c, need.Count(), need.MetBy(reached), err)
		}
	}
}

func TestASilentProxyMayShareAName(t *testing.T) {
	rule, err := quorum.Parse("walproxy")
	if err != nil {
		t.Fatal(err)
	}
	reached := named("walproxy")
	if need, _ := (Demand{Rule: rule, Named: 2}).Derive(reached); need.MetBy(reached) {
		t.Error("one of two meets the derived need")
	}
	if need, err := (Demand{Rule: rule, Named: 2, Asked: 1}).Derive(reached); !need.OnTrust || err != nil {
		t.Errorf("--need 1 gives %+v, %v", need, err)
	}
}
