package test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const (
	guestPassword = "the-guest's-own"
	asGuest       = `user=guest password='the-guest\'s-own' dbname=postgres`
	forSQL        = "replication=false"
)

// withGuest makes a role on the primary, and lets it pass through a proxy.
func withGuest(primary *testbed.Postgres, attributes string, more ...testbed.Settings) testbed.Option {
	primary.SQL("create role guest login " + attributes + " password $$" + guestPassword + "$$")
	users := append(testbed.Users(), testbed.Settings{"name": "guest", "password": guestPassword, "passthrough": true})
	return testbed.Set("users", append(users, more...))
}

func TestPassThroughIsASessionOnThePrimary(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary, withGuest(primary, ""), testbed.WithoutRace(),
		testbed.Set("upstream.conninfo", testbed.Conninfo(primary, "options=-cwork_mem=77MB")))
	stream := bed.Connect(proxy).Stream(proxy.CatchUp(primary).Confirmed.LSN)

	for _, kind := range []string{forSQL, "replication=database"} {
		_, err := bed.TryConnect(proxy, kind, "dbname=postgres")
		requireError(bed, err, "42501", "passthrough: true")
	}
	_, err := bed.TryConnect(proxy, asGuest, forSQL, "dbname=missing")
	requireError(bed, err, "3D000", "missing")
	_, err = bed.TryConnect(proxy, asGuest, forSQL, "dbname=walproxy")
	requireError(bed, err, "42501", "admin: true")

	login := []string{
		asGuest,
		forSQL,
		"application_name=report",
		"DateStyle=German",
		"options=-csearch_path=elsewhere",
		"max_protocol_version=3.2",
	}
	client := bed.Connect(proxy, login...)
	direct := bed.Connect(primary, login...)
	if !maps.Equal(client.Parameters, direct.Parameters) {
		t.Errorf("the proxy reports %v, and the primary %v", client.Parameters, direct.Parameters)
	}
	session := client.Row("select session_user, current_setting('search_path'), current_setting('work_mem')")
	if got := strings.Join(session, " "); got != "guest elsewhere 4MB" {
		t.Errorf("the session has %q", got)
	}
	client.Send(&pgproto3.Query{String: "select pg_sleep(600)"})
	primary.WaitFor("select count(*) = 1 from pg_stat_activity where wait_event = 'PgSleep'")
	client.Cancel()
	requireError(bed, client.ReadReply().Error, "57014", "user request")

	// Either side's leaving reaches the other.
	const sessions = "from pg_stat_activity where usename = 'guest'"
	direct.Close()
	primary.SQL("select pg_terminate_backend(pid) " + sessions)
	requireError(bed, client.ReadReply().Error, "57P01", "administrator")
	bed.Connect(proxy, login...).Close()
	primary.WaitFor("select count(*) = 0 " + sessions)

	// One message each way that is far larger than the proxy may grow.
	const huge = 64 * mb
	before := proxy.PeakMemory()
	conn, err := pgconn.Connect(t.Context(), testbed.Conninfo(proxy, asGuest))
	bed.Must(err)
	defer conn.Close(context.Background())
	length := conn.ExecParams(t.Context(), "select length($1::bytea)", [][]byte{make([]byte, huge)},
		nil, []int16{1}, nil).Read()
	bed.Must(length.Err)
	_, err = conn.CopyTo(t.Context(), io.Discard,
		fmt.Sprintf("copy (select repeat(repeat('x', 1024), %d)) to stdout (format binary)", huge/1024))
	bed.Must(err)
	if got, grown := string(length.Rows[0][0]), proxy.PeakMemory()-before; got != fmt.Sprint(huge) || grown > huge/4 {
		t.Errorf("%s of %d bytes arrived, and the proxy grew by %d", got, huge, grown)
	}

	stream.ReadTo(primary.Barrier())
	proxy.Stop() // with a session open
	primary.Stop()
	proxy.Start()
	_, err = bed.TryConnect(proxy, login...)
	requireError(bed, err, "08006", "needs the upstream")
	if log := proxy.Log(); strings.Contains(log, guestPassword) || strings.Contains(log, testbed.Password) {
		t.Error("the proxy logged a password")
	}
}

// Each of the proxy's credentials would let this user in, if it were used.
func TestPassThroughNeverBorrowsTheProxysCredentials(t *testing.T) {
	bed := parallelBed(t)
	authority := bed.Authority("authority")
	primary := bed.Primary("primary", smallSegments, authority.Issue("primary").ForPostgres(),
		testbed.Set("ssl_ca_file", authority.CertFile))
	own := authority.Issue(testbed.User)
	bed.WriteFile(filepath.Join(primary.DataDir, "pg_hba.conf"), `local all all trust
		hostssl replication all 127.0.0.1/32 cert
		hostssl template1 all 127.0.0.1/32 cert
		hostssl all all 127.0.0.1/32 scram-sha-256`+"\n")
	conninfo := testbed.Conninfo(primary, "sslmode=verify-full", "sslrootcert="+authority.CertFile,
		"sslcert="+own.CertFile, "sslkey="+own.KeyFile,
		"passfile="+bed.WriteFile("passfile", "*:*:*:*:"+testbed.Password))
	users := withGuest(primary, "")
	primary.Reload()
	proxy := bed.Proxy("proxy", primary, users, testbed.Set("upstream.conninfo", conninfo), testbed.Stopped())
	proxy.Settings["users"].([]testbed.Settings)[0] = testbed.Settings{
		"name":        testbed.User,
		"password":    "known-only-here",
		"passthrough": true,
	}
	proxy.WriteConfig()
	bed.Spawn("with-environment", []string{
		"/usr/bin/env", "PGPASSWORD=" + testbed.Password, bed.Walproxy(), "run", "--config", proxy.ConfigPath,
	})
	bed.Eventually("the proxy", func() error {
		_, err := proxy.Get("/readyz")
		return err
	})

	for database, code := range map[string]string{"postgres": "28P01", "template1": "28000"} {
		bed.Run("psql", "-Xc", "select", conninfo+" dbname="+database)
		_, err := bed.TryConnect(proxy, forSQL, "password=known-only-here", "dbname="+database)
		requireError(bed, err, code, "password authentication failed|client certificate")
	}
	encrypted := bed.Connect(proxy, asGuest, forSQL).
		Row("select ssl, client_dn from pg_stat_ssl where pid = pg_backend_pid()")
	if encrypted[0] != "t" || encrypted[1] != testbed.Null {
		t.Errorf("the guest's upstream connection has ssl and client_dn %q", encrypted)
	}
}

func TestLogicalReplicationAndRewindPassThrough(t *testing.T) {
	bed := parallelBed(t)
	settings := testbed.SetAll(testbed.Settings{"wal_level": "logical", "wal_log_hints": "on", "wal_keep_size": "1GB"})
	primary := bed.Primary("primary", smallSegments, settings)
	proxy := bed.Proxy("proxy", primary, withGuest(primary, "superuser"))
	guest := testbed.Conninfo(proxy, asGuest)

	bed.Run("pg_recvlogical", "--dbname", guest, "--slot=changes", "--create-slot", "--plugin=test_decoding")
	changes := bed.Spawn("changes", []string{
		"pg_recvlogical", "--dbname", guest, "--slot=changes", "--start", "--file=-", "--fsync-interval=1",
	})
	primary.SQL("insert into t values ('through the proxy')")
	changes.WaitForLog(`INSERT: v\[text\]:'through the proxy'`)
	changes.Signal(syscall.SIGINT)

	stray := bed.Standby("stray", proxy, settings)
	stray.Promote()
	stray.SQL("insert into t values ('on the stray alone')")
	stray.Stop()
	primary.SQL(testbed.Insert)
	bed.Run("pg_rewind", "--target-pgdata", stray.DataDir, "--source-server", guest, "--no-sync")
	requireSameData(bed, primary, bed.Standby("rewound", proxy, settings, testbed.Data(stray.DataDir)))
}
