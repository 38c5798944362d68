package pgclient

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestEachHostHasItsOwnPasswordAndTLSName(t *testing.T) {
	t.Setenv("PGPASSWORD", "")
	passfile := filepath.Join(t.TempDir(), "pgpass")
	lines := "a:1:postgres:u:wrong\na:1:replication:u:first\nb:2:*:u:se\\:co\\\\nd\n"
	if err := os.WriteFile(passfile, []byte(lines), 0o600); err != nil {
		t.Fatal(err)
	}
	uri := "postgres://u@a:1,b:2/postgres?sslmode=verify-full&ssl_min_protocol_version=tlsv1.3"
	conninfo := connstring.Conninfo(uri).With("passfile", passfile)
	for host, password := range map[connstring.Host]string{
		{Name: "a", Port: 1}: "first",
		{Name: "b", Port: 2}: `se:co\nd`,
	} {
		config, err := ReplicationConfig(conninfo, host, nil)
		if err != nil {
			t.Fatal(err)
		}
		if config.Password != password || config.TLSConfig.ServerName != host.Name ||
			config.TLSConfig.MinVersion != tls.VersionTLS13 {
			t.Errorf("%s gets password %q, TLS name %q and least version %#x",
				host, config.Password, config.TLSConfig.ServerName, config.TLSConfig.MinVersion)
		}
	}
}

func TestWhatLibpqTakesConnects(t *testing.T) {
	bed := testbed.New(t)
	server := bed.Primary("primary")
	const password = `a b'c\d"e@f:g/h?i=j&%é=`
	server.SQL(fmt.Sprintf("alter role %s password $$%s$$", testbed.User, password))
	direct := connstring.Conninfo(testbed.Conninfo(server)).With("password", password)
	backup := bed.BaseBackup("backup", server, testbed.Args("-R", "-d", string(direct)))
	settings, err := os.ReadFile(filepath.Join(backup, "postgresql.auto.conf"))
	bed.Must(err)
	written := regexp.MustCompile(`primary_conninfo = '(.*)'`).FindSubmatch(settings)[1]

	for _, conninfo := range []connstring.Conninfo{
		connstring.Conninfo(strings.NewReplacer(`''`, `'`, `\\`, `\`).Replace(string(written))),
		direct + " keepalives=1 keepalives_idle=5 tcp_user_timeout=9000 client_encoding=auto " +
			"fallback_application_name=x " +
			"options='-c statement_timeout=0' target_session_attrs=read-write replication=database application_name=",
		connstring.Conninfo(testbed.Conninfo(bed.Pooler(server, "postgres"), "dbname=postgres")).
			With("password", password),
		direct + " host=primary.invalid hostaddr=127.0.0.1",
		connstring.Conninfo(fmt.Sprintf("postgresql://%s:%s@%s",
			testbed.User, `a%20b'c\d"e%40f:g%2Fh?i=j&%25é=`, server.Addr())),
	} {
		// libpq is the judge of what is valid.
		bed.Run("psql", string(conninfo.With("dbname", "postgres")), "-Xc", "select")
		hosts, err := conninfo.Hosts()
		bed.Must(err)
		conn, err := Dial(t.Context(), conninfo, hosts[0], nil)
		if err == nil {
			_, err = conn.Identify(t.Context())
			conn.Close()
		}
		if err != nil {
			t.Errorf("%s: %v", conninfo, err)
		}
	}

	forStandbys := connstring.Conninfo(testbed.Conninfo(bed.Pooler(server, "replication"), "dbname=postgres"))
	if err := logIn(forStandbys.With("password", password)); err != nil {
		t.Errorf("a pooler that knows only a standby's database: %v", err)
	}
}
