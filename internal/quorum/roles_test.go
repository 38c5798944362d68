package quorum

import (
	"fmt"
	"testing"
)

func TestRoles(t *testing.T) {
	standbys := []Standby{{Name: "c", Flush: 1}, {Name: "B", Flush: 1}, {Name: "a"}, {Name: "other", Flush: 1}}
	for text, want := range map[string]string{
		"":                  "[{async 0} {async 0} {async 0} {async 0}]",
		"a, b, c":           "[{potential 3} {sync 2} {async 0} {async 0}]",
		"FIRST 3 (a, b, c)": "[{sync 3} {sync 2} {async 0} {async 0}]",
		"ANY 1 (a, b, c)":   "[{quorum 1} {quorum 1} {async 0} {async 0}]",
	} {
		rule, err := Parse(text)
		if got := fmt.Sprint(rule.Roles(standbys)); err != nil || got != want {
			t.Errorf("%q gives %s and %v", text, got, err)
		}
	}
}
