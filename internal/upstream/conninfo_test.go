package upstream

import (
	"crypto/tls"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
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
			if config, err := conninfo.ReplicationConfig(host, nil); err != nil || config.Host != host.Name || config.Port != host.Port {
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
		if _, err := conninfo.Hosts(); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", conninfo, err)
		}
	}
}

func TestEachHostHasItsOwnPasswordAndTLSName(t *testing.T) {
	t.Setenv("PGPASSWORD", "")
	passfile := filepath.Join(t.TempDir(), "pgpass")
	lines := "a:1:postgres:u:wrong\na:1:replication:u:first\nb:2:*:u:se\\:co\\\\nd\n"
	if err := os.WriteFile(passfile, []byte(lines), 0o600); err != nil {
		t.Fatal(err)
	}
	conninfo := Conninfo("postgres://u@a:1,b:2/postgres?sslmode=verify-full&ssl_min_protocol_version=tlsv1.3").With("passfile", passfile)
	for host, password := range map[Host]string{{Name: "a", Port: 1}: "first", {Name: "b", Port: 2}: `se:co\nd`} {
		config, err := conninfo.ReplicationConfig(host, nil)
		if err != nil {
			t.Fatal(err)
		}
		if config.Password != password || config.TLSConfig.ServerName != host.Name || config.TLSConfig.MinVersion != tls.VersionTLS13 {
			t.Errorf("%s gets password %q, TLS name %q and least version %#x", host, config.Password, config.TLSConfig.ServerName, config.TLSConfig.MinVersion)
		}
	}
}

func TestWhatLibpqTakesConnects(t *testing.T) {
	bed := testbed.New(t)
	server := bed.Primary("primary")
	const password = `a b'c\d"e@f:g/h?i=j&%é=`
	server.SQL(fmt.Sprintf("alter role %s password $$%s$$", testbed.User, password))
	direct := Conninfo(testbed.Conninfo(server)).With("password", password)
	settings, err := os.ReadFile(filepath.Join(bed.BaseBackup("backup", server, testbed.Args("-R", "-d", string(direct))), "postgresql.auto.conf"))
	bed.Must(err)
	written := regexp.MustCompile(`primary_conninfo = '(.*)'`).FindSubmatch(settings)[1]

	for _, conninfo := range []Conninfo{
		Conninfo(strings.NewReplacer(`''`, `'`, `\\`, `\`).Replace(string(written))),
		direct + " keepalives=1 keepalives_idle=5 tcp_user_timeout=9000 client_encoding=auto fallback_application_name=x " +
			"options='-c statement_timeout=0' target_session_attrs=read-write replication=database application_name=",
		direct + " host=primary.invalid hostaddr=127.0.0.1",
		Conninfo(fmt.Sprintf("postgresql://%s:%s@%s", testbed.User, `a%20b'c\d"e%40f:g%2Fh?i=j&%25é=`, server.Addr())),
	} {
		bed.Run("psql", string(conninfo.With("dbname", "postgres")), "-Xc", "select") // libpq is the judge of what is valid
		hosts, err := conninfo.Hosts()
		bed.Must(err)
		conn, err := conninfo.Dial(t.Context(), hosts[0], nil)
		if err == nil {
			_, err = conn.Identify(t.Context())
			conn.Close()
		}
		if err != nil {
			t.Errorf("%s: %v", conninfo, err)
		}
	}
}

// FuzzWith requires that With sets its keyword and changes nothing else.
func FuzzWith(f *testing.F) {
	for _, conninfo := range []string{
		"", "password=", "password = YWJj=", `password=a\ b=`, `password=a\`, `password=\`, `password=a\\`, "password='a b=' user= ", "user=u\vpassword=",
		"postgres://", "postgres://u:a?b@h", "postgres://u:a?b=c@h/db", "postgres://h/db?", "postgres://h/?password=a?", "postgres://h/d@b?user=u&",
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
		if after.Password != before.Password || after.User != before.User || after.Host != before.Host || after.Database != before.Database ||
			!maps.Equal(after.RuntimeParams, before.RuntimeParams) {
			t.Fatalf("%q changes the rest", Conninfo(text).With("application_name", value))
		}
	})
}
