package test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestNoLoginNoWAL(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	tap := bed.Tap("tap", primary)
	proxy := bed.Proxy("proxy", primary, testbed.WithTap(tap))
	stream := bed.Connect(proxy).Stream(proxy.CatchUp(primary).Confirmed.LSN)

	for _, server := range []testbed.Endpoint{proxy, tap} {
		// An unknown user must look like a wrong password.
		for _, login := range []string{"password=not-the-password", "user=stranger"} {
			_, err := bed.TryConnect(server, login)
			requireError(bed, err, "28P01", "password authentication failed")
		}

		hasty := bed.Dial(server)
		hasty.Send(&pgproto3.StartupMessage{
			ProtocolVersion: pgproto3.ProtocolVersion30,
			Parameters:      map[string]string{"user": testbed.User, "replication": "true"},
		}, &pgproto3.Query{String: "IDENTIFY_SYSTEM"})
		if reply := hasty.ReadReply(); reply.Error == nil || reply.Row != nil || !reply.Closed {
			t.Errorf("a command in place of a password got %s", reply)
		}
	}

	stream.ReadTo(primary.Barrier())
	for _, process := range []*testbed.Process{proxy.Process, tap.Process} {
		process.WaitForLog("stranger")
		if log := process.Log(); strings.Contains(log, testbed.Password) || strings.Contains(log, "not-the-password") {
			t.Errorf("%s logged a password", process.Name)
		}
	}
}

func TestPasswordAsAVerifierOrAFile(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary, testbed.Set("users", []testbed.Settings{
		{"name": "hashed",
			"password": primary.SQL("select rolpassword from pg_authid where rolname = '" + testbed.User + "'")},
		{"name": "filed", "password_file": bed.WriteFile("password", testbed.Password+"\n")},
	}))

	for _, user := range []string{"user=hashed", "user=filed"} {
		bed.Run("psql", "-Xc", "IDENTIFY_SYSTEM", testbed.Conninfo(proxy, "replication=true", user))
	}
	_, err := bed.TryConnect(proxy) // known to the primary, but not listed here
	requireError(bed, err, "28P01", testbed.User)
}

func TestTLSWithChannelBinding(t *testing.T) {
	bed := parallelBed(t)
	authority := bed.Authority("authority")
	verified := "sslmode=verify-full channel_binding=require sslrootcert=" + authority.CertFile
	newest := verified
	if bed.Version() >= 17 {
		newest += " sslnegotiation=direct"
	}
	primary := bed.Primary("primary", slowDisk(bed), smallSegments, authority.Issue("primary").ForPostgres())
	tap := bed.Tap("tap", primary, authority.Issue("tap").ForWalproxy())
	proxy := bed.Proxy("proxy", primary, authority.Issue("proxy").ForWalproxy(), testbed.WithTap(tap),
		testbed.Set("upstream.conninfo", testbed.Conninfo(primary, newest)))

	requireEarlyBytes(bed, primary, proxy)
	encrypted := primary.SQL("select bool_and(ssl) from pg_stat_ssl join pg_stat_replication using (pid)")
	if encrypted != "t" {
		t.Errorf("the upstream connection has ssl = %q", encrypted)
	}
	for _, negotiation := range []string{"sslnegotiation=postgres", "sslnegotiation=direct"} {
		bed.Connect(proxy, verified, negotiation).Row("IDENTIFY_SYSTEM")
		bed.Connect(tap, verified, negotiation, "walproxy.early_window=1048576")
	}

	// libpq too, in both ways where it knows both.
	bed.Run("psql", "-Xc", "IDENTIFY_SYSTEM", testbed.Conninfo(proxy, "replication=true", verified))
	standby := bed.Standby("standby", proxy, testbed.Set("primary_conninfo", testbed.Conninfo(proxy, newest)))
	primary.SQL(testbed.Insert)
	requireSameData(bed, primary, standby)

	// A tap that the proxy cannot verify is not trusted with a login.
	untrusted := bed.Authority("unknown").Issue("impostor")
	tap.Settings["tls.cert_file"] = untrusted.CertFile
	tap.Settings["tls.key_file"] = untrusted.KeyFile
	tap.Restart()
	proxy.WaitFor("the tap's certificate to be refused", func(s testbed.Status) bool {
		return strings.Contains(s.Tap.Error, "certificate")
	})
}
