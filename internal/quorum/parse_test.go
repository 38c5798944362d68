package quorum

import (
	"reflect"
	"strings"
	"testing"
)

var validRules = map[string]string{
	``:                          ``,
	`a`:                         `FIRST 1 (a)`,
	` a ,B$1, é`:                `FIRST 1 (a, B$1, é)`,
	`*`:                         `FIRST 1 (*)`,
	`2`:                         `FIRST 1 (2)`,
	`2, 3`:                      `FIRST 1 (2, 3)`,
	`2(a,007)`:                  `FIRST 2 (a, 007)`,
	"aNy\t02\n(a, b, *)":        `ANY 2 (a, b, *)`,
	`first 3 (a)`:               `FIRST 3 (a)`,
	`any1, firstborn`:           `FIRST 1 (any1, firstborn)`,
	`"any", "a-1", "q""q", "" `: `FIRST 1 ("any", "a-1", "q""q", "")`,
	`"plain", " a", "1a"`:       `FIRST 1 (plain, " a", "1a")`,
}

func TestParse(t *testing.T) {
	for text, want := range validRules {
		if rule, err := Parse(text); err != nil || rule.String() != want {
			t.Errorf("Parse(%q) = %q, %v; want %q", text, rule, err, want)
		}
	}
}

func TestParseErrorsGiveThePosition(t *testing.T) {
	for text, want := range map[string]string{
		` `:   `character 2: expected a standby name`,
		`a,`:  `character 3: expected a standby name`,
		`é b`: `character 3: expected the end of the list, found "b"`,
		`node-1`: `character 5: expected the end of the list, found "-" ` +
			`(a name that contains it needs double quotes)`,
		`1a`:              `character 2: expected the end`,
		`(a)`:             `character 1: expected a standby name`,
		`ANY (a)`:         `character 5: expected the number`,
		`ANY 1 a`:         `character 7: expected "("`,
		`ANY 1 ()`:        `character 8: expected a standby name`,
		`ANY 1 (a`:        `character 9: expected "," or ")"`,
		`ANY 1 (a))`:      `character 10: expected the end`,
		`ANY 0 (a)`:       `character 5: the number of standbys must be`,
		`99999999999 (a)`: `character 1: the number of standbys must be`,
		`a, first`:        `character 4: expected a standby name`,
		`a, "b""`:         `character 4: the quoted name is not closed`,
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) fails with %v; want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range validRules {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := Parse(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "at character ") {
				t.Fatalf("no position in %q", err)
			}
			return
		}
		if again, err := Parse(rule.String()); err != nil || !reflect.DeepEqual(rule, again) {
			t.Fatalf("%q prints as %q, which reads back as %q, %v", text, rule, again, err)
		}
	})
}
