package connstring

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// alone clears what the environment would add to a conninfo, and returns the home directory.
func alone(t *testing.T) string {
	for _, rule := range keywords {
		if _, isSet := os.LookupEnv(rule.variable); isSet {
			t.Setenv(rule.variable, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	return home
}

func writeFile(t *testing.T, path, content string, mode os.FileMode) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(path, mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPastedStringsNeedNoWarning(t *testing.T) {
	alone(t)
	for tool, conninfo := range map[string]Conninfo{
		"pg_basebackup": "user=u passfile='/var/lib/postgresql/.pgpass' channel_binding=prefer host=db1 port=5432 " +
			"sslmode=prefer sslnegotiation=postgres sslcompression=0 sslcertmode=allow sslsni=1 " +
			"ssl_min_protocol_version=TLSv1.2 gssencmode=prefer krbsrvname=postgres gssdelegation=0 " +
			"target_session_attrs=any load_balance_hosts=disable application_name=db2",
		"Patroni": "dbname=postgres user=u passfile=/tmp/none host=db1,db3 port=5432 sslmode=prefer " +
			"application_name=db2 gssencmode=prefer channel_binding=prefer target_session_attrs=read-write",
		"repmgr": "host=db1 user=u application_name=db2 connect_timeout=2 keepalives=1 keepalives_idle=5 " +
			"keepalives_interval=2 keepalives_count=3 fallback_application_name=repmgr",
		"CloudNativePG": "host=cluster-rw user=u port=5432 application_name=db2 sslmode=require " +
			"dbname=postgres tcp_user_timeout='5000'",
		"a URI": "postgresql://u@db1/db?fallback_application_name=db2&ssl=true&replication=true&options=",
	} {
		hosts, err := conninfo.Hosts()
		if warnings := conninfo.Warnings(); err != nil || len(warnings) > 0 {
			t.Fatalf("%s: %v, %q", tool, err, warnings)
		}
		config, err := conninfo.Config(hosts[0])
		if err != nil || !maps.Equal(config.RuntimeParams, map[string]string{"application_name": "db2"}) {
			t.Errorf("%s: the server is sent %v, %v", tool, config.RuntimeParams, err)
		}
	}
}

// inBothForms returns a conninfo with a password, as keywords and as a URI.
func inBothForms(settings string) []Conninfo {
	return []Conninfo{
		Conninfo("host=db password=hunter2 " + settings),
		Conninfo("postgresql://u:hunter2@db?" + strings.ReplaceAll(settings, " ", "&")),
	}
}

func TestWhatIsNotHonouredIsWarnedOfByName(t *testing.T) {
	open := writeFile(t, filepath.Join(alone(t), "open"), "", 0o644)
	for _, settings := range []string{
		"replication=database", "load_balance_hosts=random", "host=@abstract", "connect_timeout=0",
		"keepalives=yes", "keepalives_idle=5s", "keepalives_interval=40000", "keepalives_count=128",
		"tcp_user_timeout=1.5", "passfile=" + open, "scram_client_key=hunter2", "scram_server_key=hunter2",
		"requiressl=yes", "sslnegotiation=Direct", "sslnegotiation=direct sslmode=allow", "sslsni=on",
		"sslmode=verify-ca", "sslmode=verify-full", "sslmode=require sslrootcert=system", "sslcrl=" + open,
		"ssl_min_protocol_version=TLSv1", "ssl_min_protocol_version=TLSv1.3 ssl_max_protocol_version=TLSv1.2",
		"sslcompression=1", "sslkeylogfile=keys", "gssencmode=Require", "krbsrvname=other", "gssdelegation=1",
		"gsslib=sspi", "oauth_issuer=x", "oauth_client_id=x", "oauth_client_secret=hunter2", "oauth_scope=x",
		"wal_sender_timeout=5s", "sslrootcert=" + open,
	} {
		key, _, _ := strings.Cut(settings, "=")
		for _, conninfo := range inBothForms(settings) {
			_, err := conninfo.Hosts()
			got := conninfo.Warnings()
			if err != nil || len(got) != 1 || !strings.HasPrefix(got[0], key) || strings.Contains(got[0], "hunter2") {
				t.Errorf("%s: %q, %v", conninfo, got, err)
			}
		}
	}
}

func TestWhatCannotBeMetIsRefusedByName(t *testing.T) {
	alone(t)
	for _, settings := range []string{
		"requirepeer=postgres", "gssencmode=require", "target_session_attrs=hunter2", "connect_timeout=2s",
		"sslcrl=hunter2", "sslcrldir=hunter2", "sslrootcert=hunter2 sslmode=require", "sslcert=hunter2",
		"sslkey=hunter2", "sslcert=hunter2 sslkey=hunter2", "sslmode=hunter2", "sslcertmode=hunter2",
		"channel_binding=hunter2", "require_auth=hunter2", "ssl_max_protocol_version=hunter2",
		"min_protocol_version=hunter2", "max_protocol_version=hunter2", "service=hunter2", "port=hunter2",
	} {
		key, _, _ := strings.Cut(settings, "=")
		for _, conninfo := range inBothForms(settings) {
			_, err := conninfo.Hosts()
			if err == nil || !strings.Contains(err.Error(), key) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: %v", conninfo, err)
			}
		}
	}
	_, err := Conninfo("host=db passfile=''/pgpass'' user=u").Hosts()
	if !strings.Contains(fmt.Sprint(err), "doubled") {
		t.Errorf("quotes from postgresql.auto.conf: %v", err)
	}
}

func TestTheServiceAndTheEnvironmentGiveDefaults(t *testing.T) {
	dir := alone(t)
	writeFile(t, filepath.Join(dir, "pg_service.conf"),
		"[db]\nhost=db\nsslmode=require\ntarget_session_attrs=primary\napplication_name=theirs\n"+
			"[strict]\nrequirepeer=postgres\n", 0o600)
	t.Setenv("PGSYSCONFDIR", dir)
	t.Setenv("PGSSLMODE", "disable")
	t.Setenv("PGSSLMINPROTOCOLVERSION", "TLSv1.3")
	t.Setenv("PGGSSENCMODE", "require")

	conninfo := Conninfo("service=db application_name=own")
	host, err := conninfo.OnlyHost()
	if err != nil {
		t.Fatal(err)
	}
	config, err := conninfo.Config(host)
	if err != nil {
		t.Fatal(err)
	}
	if host.Name != "db" || conninfo.Target() != "primary" || conninfo.Name() != "own" ||
		len(config.Fallbacks) > 0 || config.TLSConfig.MinVersion != tlsVersions["tlsv1.3"] {
		t.Errorf("%s, %s, %s, %+v", host, conninfo.Target(), conninfo.Name(), config)
	}
	if got := conninfo.Warnings(); len(got) != 1 || !strings.Contains(got[0], "PGGSSENCMODE") {
		t.Errorf("got the warnings %q", got)
	}
	if _, err := Conninfo("service=strict").Hosts(); !strings.Contains(fmt.Sprint(err), "requirepeer") {
		t.Errorf("a service's demand: %v", err)
	}
}

func TestKeepalivesReachTheSocket(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	type option struct{ level, name int }
	keepalive := option{unix.SOL_SOCKET, unix.SO_KEEPALIVE}
	for conninfo, want := range map[Conninfo]map[option]int{
		"":             {keepalive: 1},
		"keepalives=0": {keepalive: 0},
		"keepalives_idle=7 keepalives_interval=' 3' keepalives_count=4 tcp_user_timeout=9000": {
			keepalive: 1, {unix.IPPROTO_TCP, unix.TCP_KEEPIDLE}: 7, {unix.IPPROTO_TCP, unix.TCP_KEEPINTVL}: 3,
			{unix.IPPROTO_TCP, unix.TCP_KEEPCNT}: 4, {unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT}: 9000,
		},
	} {
		config, err := conninfo.Config(Host{Name: "127.0.0.1", Port: 1})
		if err != nil {
			t.Fatal(err)
		}
		conn, err := config.DialFunc(t.Context(), "tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		file, err := conn.(*net.TCPConn).File()
		if err != nil {
			t.Fatal(err)
		}
		for o, value := range want {
			if got, err := unix.GetsockoptInt(int(file.Fd()), o.level, o.name); got != value {
				t.Errorf("%q: option %v is %d, want %d: %v", conninfo, o, got, value, err)
			}
		}
		file.Close()
		conn.Close()
	}
}

// FuzzPairs requires that pgconn and this package read the same values. A missed sslmode would weaken a connection.
func FuzzPairs(f *testing.F) {
	for _, conninfo := range []string{
		`a=1 b = 'x\' c=2'c=\  a=\`, "a=1\vb=2 \u00a0c=3", "postgres://h?a=1&%61= 2 & b=%20",
		"postgres://u:a?b=c@h/d?e=f", "postgres://[::1]:1,[a?b=c]/d?e=f", "postgres://h?a=b@c?d=e",
	} {
		f.Add(conninfo)
	}
	namesFile := regexp.MustCompile(`file|service|ssl|%[67]`)
	f.Fuzz(func(t *testing.T, text string) {
		if namesFile.MatchString(strings.ReplaceAll(text, "%61", "")) {
			return
		}
		config, err := Conninfo(text).parse()
		if err != nil {
			return
		}
		pairs := Conninfo(text).pairs()
		for _, known := range []map[string]string{pairs, config.RuntimeParams} {
			maps.DeleteFunc(known, func(key, _ string) bool { return keywords[key].judge != nil || key == "timezone" })
		}
		if !maps.Equal(pairs, config.RuntimeParams) {
			t.Fatalf("%q is %q here, and %q to pgconn", text, pairs, config.RuntimeParams)
		}
	})
}

func TestTheManualHasEveryKeyword(t *testing.T) {
	manual, err := os.ReadFile("../../docs/conninfo.md")
	if err != nil {
		t.Fatal(err)
	}
	for key := range keywords {
		isLibpqs := key != "servicefile" && key != "krbspn"
		if isLibpqs && !strings.Contains(string(manual), "`"+key+"`") {
			t.Errorf("docs/conninfo.md lacks %s", key)
		}
	}
}

func TestAnAddressFromTheEnvironmentThatFitsNoListOfHostsIsIgnored(t *testing.T) {
	alone(t)
	t.Setenv("PGHOSTADDR", "192.0.2.1")
	if host, err := Conninfo("host=a").OnlyHost(); err != nil || host.Addr != "192.0.2.1" {
		t.Errorf("a lone host is %+v: %v", host, err)
	}
	conninfo := Conninfo("host=a,b")
	hosts, err := conninfo.Hosts()
	if got := conninfo.Warnings(); err != nil || len(got) != 1 || !strings.Contains(got[0], "PGHOSTADDR") {
		t.Fatalf("got the warnings %q, and %v", got, err)
	}
	if host, err := conninfo.For(hosts[1]).OnlyHost(); err != nil || host.Name != "b" || host.Addr != "" {
		t.Errorf("the second host is %+v: %v", host, err)
	}
}
