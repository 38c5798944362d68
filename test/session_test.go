package test

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func TestStartup(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary)
	proxy.CatchUp(primary)

	p := connectPair(bed, proxy, primary)
	for _, name := range []string{
		"server_version", "integer_datetimes", "in_hot_standby", "default_transaction_read_only",
	} {
		if got, want := p.proxied.Parameters[name], p.direct.Parameters[name]; got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if p.proxied.Parameters["client_encoding"] == "" {
		t.Error("psycopg2 needs client_encoding")
	}

	// As Barman, WAL-G, Patroni and a client of the newest protocol log in.
	pids := []uint32{p.proxied.PID}
	for _, login := range []string{
		"options=-cdatestyle=iso",
		"replication=yes",
		"replication=1 options='-c statement_timeout=2000'",
		"max_protocol_version=latest",
	} {
		client := bed.Connect(proxy, login)
		client.Row("IDENTIFY_SYSTEM")
		if slices.Contains(pids, client.PID) {
			t.Errorf("two sessions have the pid %d", client.PID)
		}
		pids = append(pids, client.PID)
	}
	bed.Run("psql", "-Xc", "IDENTIFY_SYSTEM",
		testbed.Conninfo(proxy, "replication=true", "target_session_attrs=read-write"))

	for _, notPhysical := range []string{"replication=false", "replication=database"} {
		_, err := bed.TryConnect(proxy, notPhysical, "dbname=postgres")
		requireFailure(bed, err, "(?i)FATAL.*(replication|passthrough)")
	}

	future := bed.Dial(proxy)
	for _, request := range []pgproto3.FrontendMessage{&pgproto3.GSSEncRequest{}, &pgproto3.SSLRequest{}} {
		future.Send(request)
		if future.ReceiveByte() != 'N' {
			t.Errorf("%T was not declined", request)
		}
	}
	future.Send(&pgproto3.StartupMessage{
		ProtocolVersion: 3<<16 | 99,
		Parameters:      map[string]string{"user": testbed.User, "replication": "true", "_pq_.novelty": "on"},
	})
	offer, ok := future.Receive().(*pgproto3.NegotiateProtocolVersion)
	if !ok || !slices.Equal(offer.UnrecognizedOptions, []string{"_pq_.novelty"}) {
		t.Errorf("protocol 3.99 was answered with %+v", offer)
	}
	if next, ok := future.Receive().(*pgproto3.AuthenticationSASL); !ok {
		t.Errorf("negotiation was followed by %+v", next)
	}

	alien := bed.Dial(proxy)
	alien.Send(&pgproto3.StartupMessage{ProtocolVersion: 4 << 16, Parameters: map[string]string{"user": testbed.User}})
	requireError(bed, alien.ReadReply().Error, "0A000", "protocol")
}

func TestCancel(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary)
	tail := proxy.CatchUp(primary).Confirmed.LSN
	p := connectPair(bed, proxy, primary)

	got, _ := p.agree("cancelling a stream", func(c *testbed.Client) testbed.Reply {
		stream := c.Stream(tail)
		c.SecretKey[0]++
		c.Cancel()
		stream.ReadTo(primary.Barrier()) // the wrong key did nothing
		c.SecretKey[0]--
		c.Cancel()
		return c.ReadReply()
	})
	requireError(bed, got.Error, "57014", "cancel")
	p.agreeOnShape("IDENTIFY_SYSTEM")

	p.proxied.Cancel() // while idle, it must not hit the next command
	p.proxied.Stream(tail).ReadTo(primary.Barrier())
}

func TestClientTimeout(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary")
	proxy := bed.Proxy("proxy", primary, testbed.Set("clients.timeout", "3s"))
	tail := proxy.CatchUp(primary).Confirmed.LSN
	responsive := bed.Connect(proxy, "application_name=responsive").Stream(tail)
	silent := bed.Connect(proxy, "application_name=silent").Stream(tail)

	// A reply is wanted after half the timeout, so three of them outlast it.
	for replies := 0; replies < 3; {
		if responsive.NextKeepalive().ReplyRequested {
			responsive.Report(tail)
			replies++
		}
	}

	responsive.Ping()
	if reply := silent.ReadReply(); !reply.Closed {
		t.Errorf("a silent client got %s", reply)
	}
	proxy.WaitFor("the silent client to be gone", func(s testbed.Status) bool { return s.Client("silent").Name == "" })
	proxy.WaitForLog(`(?i)silent.*time|time.*silent`)
}
