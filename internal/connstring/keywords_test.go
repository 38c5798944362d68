package connstring

import (
	"slices"
	"strings"
	"testing"
)

func TestAPasswordCanBeReadAndRemoved(t *testing.T) {
	for conninfo, password := range map[Conninfo]string{
		`host=a password=hunter2 user=u`:                        "hunter2",
		`password = 'hunter2 \' host=b' host=a user=u`:          "hunter2 ' host=b",
		`password=hunter2 host=a user=u password=hunter2\ too`:  "hunter2 too",
		`postgresql://u:hunter2%40@a`:                           "hunter2@",
		`postgresql://u:hunter2?@a/db?sslmode=disable`:          "hunter2?",
		`postgres://a?user=u&pass%77ord=hunter2&sslmode=prefer`: "hunter2",
	} {
		if got := conninfo.Value("password"); got != password {
			t.Errorf("%s has the password %q, want %q", conninfo, got, password)
		}
		rest := conninfo.Without("password")
		config, err := rest.parse()
		if err != nil || strings.Contains(string(rest), "hunter2") || config.Host != "a" || config.User != "u" {
			t.Errorf("%s without its password is %s: %v", conninfo, rest, err)
		}
	}
}

func TestWhichConninfosNameHosts(t *testing.T) {
	for conninfo, want := range map[Conninfo]bool{
		"user=u port=6432":            false,
		"user=u password='host=a'":    false,
		"postgresql://u:p@/db":        false,
		"user=u host=a":               true,
		"hostaddr=192.0.2.1":          true,
		"postgresql://u@a:5432,b/db":  true,
		"postgresql:///db?host=/sock": true,
	} {
		if conninfo.NamesHosts() != want {
			t.Errorf("%s: want %t", conninfo, want)
		}
	}
}

func TestForAllReplacesTheHosts(t *testing.T) {
	want := []Host{{Name: "db1", Port: 5432}, {Name: "::1", Port: 6432}}
	for _, conninfo := range []Conninfo{"user=u", "host=a,b,c port=1 user=u", "postgresql://u@a:1,b:2,c:3/db"} {
		got, err := conninfo.ForAll(want).Hosts()
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v", conninfo, got, err)
		}
	}
}
