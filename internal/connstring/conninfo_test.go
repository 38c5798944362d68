package connstring

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestHosts(t *testing.T) {
	for conninfo, want := range map[Conninfo][]Host{
		"host=a,b port=1":                               {{"a", 1, ""}, {"b", 1, ""}},
		"host=a,a,/run port=1,2, sslmode=allow":         {{"a", 1, ""}, {"a", 2, ""}, {"/run", 5432, ""}},
		"postgresql://u:p%40@a:1,[::1]:2/db?ssl=true":   {{"a", 1, ""}, {"::1", 2, ""}},
		"postgres://%2Frun:1":                           {{"/run", 1, ""}},
		"host=a,a,b hostaddr=10.0.0.1,10.0.0.2, port=1": {{"a", 1, "10.0.0.1"}, {"a", 1, "10.0.0.2"}, {"b", 1, ""}},
		"hostaddr=10.0.0.1,10.0.0.2 port=1,2":           {{"10.0.0.1", 1, "10.0.0.1"}, {"10.0.0.2", 2, "10.0.0.2"}},
	} {
		got, err := conninfo.Hosts()
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %#v, %v", conninfo, got, err)
		}
		for _, host := range got {
			config, err := conninfo.Config(host)
			if err != nil || config.Host != host.Name || config.Port != host.Port {
				t.Errorf("%s has no config for %s: %v", conninfo, host, err)
			}
		}
	}
}

func TestRefusalsKeepThePasswordSecret(t *testing.T) {
	for conninfo, cause := range map[Conninfo]string{
		"password='hunter2":                             "not a valid",
		"password=my hunter2 host=a":                    "not a valid",
		"postgres://u:x/hunter2@a":                      "not a valid",
		"postgres://u:hunter2%@a":                       "not a valid",
		"password=hunter2 host=a,b port=1,2,3":          "not a valid",
		"password=hunter2 host=a sslmode=sure":          "sslmode",
		"password=hunter2 host=a,b,c hostaddr=::1,::2":  "3 hosts and 2 hostaddr",
		"password=hunter2 sslcrl=revoked.pem":           "cannot enforce",
		"password=hunter2 gssencmode=require":           "cannot enforce",
		"password=hunter2 ssl_min_protocol_version=1.3": "not a TLS version",
	} {
		_, err := conninfo.Hosts()
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", conninfo, err)
		}
	}
}

// FuzzWith requires that With sets its keyword and changes nothing else.
func FuzzWith(f *testing.F) {
	for _, conninfo := range []string{
		"", "password=", "password = YWJj=", `password=a\ b=`, `password=a\`, `password=\`, `password=a\\`,
		"password='a b=' user= ", "user=u\vpassword=",
		"postgres://", "postgres://u:a?b@h", "postgres://u:a?b=c@h/db", "postgres://h/db?",
		"postgres://h/?password=a?", "postgres://h/d@b?user=u&",
	} {
		f.Add(conninfo, `x'y\ z&=%`)
	}
	namesFile := regexp.MustCompile(`file|service|ssl|%`)
	f.Fuzz(func(t *testing.T, text, value string) {
		if namesFile.MatchString(text) || strings.Contains(value, "\x00") {
			return
		}
		before, err := Conninfo(text).parse()
		if err != nil {
			return
		}
		after, err := Conninfo(text).With("application_name", value).parse()
		if err != nil {
			t.Fatalf("%q: %v", Conninfo(text).With("application_name", value), err)
		}
		before.RuntimeParams["application_name"] = value
		if after.Password != before.Password || after.User != before.User ||
			after.Host != before.Host || after.Database != before.Database ||
			!maps.Equal(after.RuntimeParams, before.RuntimeParams) {
			t.Fatalf("%q changes the rest", Conninfo(text).With("application_name", value))
		}
	})
}
