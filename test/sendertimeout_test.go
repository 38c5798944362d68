package test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// senderTimeoutOf returns the wal_sender_timeout of a login, or its refusal.
func senderTimeoutOf(bed *testbed.Bed, to testbed.Endpoint, login string) string {
	bed.Helper()
	client, err := bed.TryConnect(to, login)
	var refusal *pgconn.PgError
	if errors.As(err, &refusal) {
		message, _, _ := strings.Cut(refusal.Message, " (0 ") // versions differ in how they put the range
		return strings.Join([]string{refusal.Severity, refusal.Code, message, refusal.Hint}, " ")
	}
	bed.Must(err)
	defer client.Close()
	return client.Row("SHOW wal_sender_timeout")[0]
}

func TestAClientsOwnTimeout(t *testing.T) {
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments, testbed.Set("wal_sender_timeout", "1min"))
	proxy := bed.Proxy("proxy", primary)

	logins := []string{"WAL_Sender_Timeout=3s", "wal_sender_timeout=4s options=-cwal_sender_timeout=5s"}
	for _, options := range []string{
		"-c wal_sender_timeout=0", "-cwal_sender_timeout=1s", "--wal_sender_timeout=2s", "--WAL-sender-timeout=3s",
		`-c wal_sender_timeout=4\\ s`, `-e -S 64 -ec wal_sender_timeout=5s`, "-c wal_sender_timeout",
		"--wal_sender_timeout", "-c wal_sender_timeout=1s  -c wal_sender_timeout=6s",
		"-c wal_sender_timeout=x -c wal_sender_timeout=6s", `-c shop.name=a\\ --wal_sender_timeout=7s`,
	} {
		logins = append(logins, "options='"+options+"'")
	}
	for _, value := range []string{
		"1500", " 2 min ", "1.5s", "1.505min", ".5h", "1d", "2500us", "1e3", "+0x1e", "010", "2147483647",
		"", "off", "08", "5S", "5sec", "1m", "1s1", "-1", "25d", "1e999", "1_000",
	} {
		logins = append(logins, "wal_sender_timeout='"+value+"'")
	}
	for _, login := range logins {
		if got, want := senderTimeoutOf(bed, proxy, login), senderTimeoutOf(bed, primary, login); got != want {
			t.Errorf("%s: got %q, want %q", login, got, want)
		}
	}

	tail := proxy.CatchUp(primary).Confirmed.LSN
	requireDropped := func(stream *testbed.Stream) {
		t.Helper()
		requireError(bed, stream.ReadReply().Error, "57P01", "replication timeout")
	}
	proxy.Settings["clients.timeout"] = 0
	proxy.Reload()
	never := bed.Connect(proxy, "options=-cwal_sender_timeout=0").Stream(tail)
	longer := bed.Connect(proxy, "wal_sender_timeout=1h").Stream(tail)
	plain := bed.Connect(proxy).Stream(tail)

	began := time.Now()
	shorter := bed.Connect(proxy, "wal_sender_timeout=1s").Stream(tail)
	if !shorter.NextKeepalive().ReplyRequested || time.Since(began) < time.Second/2 {
		t.Error("no reply was asked for after half the timeout")
	}
	requireDropped(shorter)
	plain.Ping()

	proxy.Settings["clients.timeout"] = "500ms"
	proxy.Reload()
	requireDropped(plain)
	never.Ping()
	longer.Ping()
}
