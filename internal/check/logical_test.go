package check

import (
	"regexp"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
)

func TestEachStateOfSynchronizedStandbySlotsIsExplained(t *testing.T) {
	anyTwo, err := quorum.Parse("ANY 2 (p1, p2, p3)")
	if err != nil {
		t.Fatal(err)
	}
	states := map[string]string{
		"p1": slotActive, "p2": slotActive, "direct": slotActive, "imported": slotActive,
		"moved": slotIdle, "away": slotIdle, "lost": "unusable",
	}
	const sound = "^ok .*wait for the proxy's quorum, a"
	for _, c := range []struct {
		named, quorum             string
		noConsumers, ahead, group bool
		silent                    int // of the group's last proxies
		want                      []string
	}{
		{noConsumers: true},
		{named: "direct", noConsumers: true},
		{want: []string{"^warning .*is empty"}},
		{named: "direct", want: []string{"^warning .*lacks the proxy's slot p1"}},
		{named: "p1", quorum: "a", want: []string{sound}},
		{named: "p1", quorum: "a", ahead: true, group: true, want: []string{sound}},
		{named: "p1", want: []string{"^warning .*no quorum.*walproxy handover"}},
		{named: "p1", ahead: true, want: []string{"^warning .*acknowledged ahead"}},
		{named: "p1", group: true, want: []string{"^warning .*of 1 of the group's .*at least 2"}},
		{named: "p1 p2", group: true, want: []string{"^warning .*no quorum"}},
		{named: "p1", group: true, silent: 2, want: []string{"^warning .*of 1 of the group's .*at least 2"}},
		{named: "p1 p2", group: true, silent: 2, want: []string{"^warning .*no quorum"}},
		{named: "p3 p1", group: true, silent: 1, want: []string{"^error .*p3.*start that proxy", "no quorum"}},
		{named: "p2", group: true, want: []string{"^ok .*other proxies"}},
		{named: "typo p1", quorum: "a", want: []string{"^error .*typo, which does not exist", sound}},
		{named: "typo", noConsumers: true, want: []string{"^warning .*typo, which does not exist"}},
		{named: "dropped p1", quorum: "a", want: []string{"^error .*dropped, which has moved.*slot p1", sound}},
		{named: "moved p1", quorum: "a", want: []string{"^error .*moved, which has moved", sound}},
		{named: "imported p1", quorum: "a", want: []string{"^warning .*once its standby streams", sound}},
		{named: "away p1", quorum: "a", want: []string{"^warning .*away, which is not in use", sound}},
		{named: "lost p1", quorum: "a", want: []string{"^error .*invalidated", sound}},
	} {
		in := &inspection{Findings: &Findings{}, file: &config.Run{}}
		in.file.Upstream.Slot = "p1"
		in.file.SynchronousStandbyNames = c.quorum
		in.slots = []status.Slot{{Name: "dropped"}, {Name: "imported"}, {Name: "moved", Active: true}}
		if c.ahead {
			in.file.Upstream.Acknowledge = "ahead"
		}
		if c.group {
			in.group = []lineage.Report{{Name: "p1", Slot: "p1"}, {Name: "p2", Slot: "p2"}, {Name: "p3", Slot: "p3"}}
			in.group, in.silent = in.group[:len(in.group)-c.silent], c.silent
		}
		judgeConsumerWait(in, consumerWait{
			named: strings.Fields(c.named), states: states, hasConsumers: !c.noConsumers, commitRule: anyTwo,
		})
		if len(in.list) != len(c.want) {
			t.Errorf("%+v:\n%s", c, in.Findings)
			continue
		}
		for i, f := range in.list {
			line := string(f.level) + " " + f.text + " " + f.remedy
			if !regexp.MustCompile(c.want[i]).MatchString(line) {
				t.Errorf("%+v: %s", c, line)
			}
		}
	}
}
