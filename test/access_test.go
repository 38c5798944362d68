package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/consoleproto"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// tryLibpq logs in with psql, so that the refusal is the one a person would read.
func tryLibpq(bed *testbed.Bed, to testbed.Endpoint, extra ...string) error {
	_, err := bed.TryRun("psql", "-Xwc", "IDENTIFY_SYSTEM", testbed.Conninfo(to, append(extra, "replication=true")...))
	return err
}

func requireOneConnectionThroughout(bed *testbed.Bed, primary, standby *testbed.Postgres) {
	bed.Helper()
	primary.SQL(testbed.Insert)
	requireSameData(bed, primary, standby)
	if starts := regexp.MustCompile("started streaming").FindAllString(standby.Log(), -1); len(starts) != 1 {
		bed.Errorf("%s connected %d times", standby.Name, len(starts))
	}
}

func TestAccessRulesAndLimitsSpareAStream(t *testing.T) {
	bed := parallelBed(t)
	authority := bed.Authority("authority")
	user := func(name, key string, value any) testbed.Settings {
		return testbed.Settings{"name": name, "password": testbed.Password, key: value}
	}
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary, authority.Issue("proxy").ForWalproxy(), testbed.SetAll(testbed.Settings{
		"tls.client_ca_file":     authority.CertFile,
		"limits.max_connections": 4,
		"limits.max_logins":      2,
		"users": append(testbed.Users(), user("near", "addresses", []string{"10.0.0.0/8", "127.0.0.1"}),
			user("far", "addresses", []string{"127.0.0.2/31", "::/0"}),
			user("private", "require_tls", true), user("certified", "require_cert", true),
			testbed.Settings{"name": "bare", "require_cert": true}),
	}))
	standby := bed.Standby("standby", proxy, testbed.Data(bed.BaseBackup("standby", primary)))
	standby.WaitForLog("started streaming")
	showing := func(c *testbed.Certificate) string {
		return "user=certified sslcert=" + c.CertFile + " sslkey=" + c.KeyFile
	}

	certified := authority.Issue("certified")
	bare := showing(authority.Issue("bare")) + " user=bare password=''"
	for login, refusal := range map[string]string{
		bare:                                 "",
		"user=bare sslmode=require":          "requires a valid client certificate",
		"user=near":                          "",
		"user=far":                           `"far" may not connect from 127.0.0.1`,
		"user=private":                       "",
		"user=private sslmode=disable":       "must connect with TLS",
		"user=certified sslmode=require":     "requires a valid client certificate",
		showing(certified):                   "",
		showing(certified) + " password=bad": "password authentication failed",
		showing(authority.Issue("near")):     `certificate is for "near"`,
		showing(bed.Authority("certified-by-itself").Issue("stranger")): "unknown ca|certificate",
	} {
		if err := tryLibpq(bed, proxy, login); refusal == "" {
			bed.Must(err)
		} else {
			requireFailure(bed, err, refusal)
		}
	}

	// Places are given back a moment after their clients have left, hence the retries.
	admitted := func() (client *testbed.Client) {
		bed.Eventually("a place", func() (err error) {
			client, err = bed.TryConnect(proxy)
			return err
		})
		return client
	}
	idle := []*testbed.Client{admitted(), admitted(), admitted()}
	requireFailure(bed, tryLibpq(bed, proxy), `too many clients already \(limits.max_connections is 4\)`)
	for _, client := range idle {
		client.Close()
	}
	admitted()
	silent := []*testbed.Client{bed.Dial(proxy), bed.Dial(proxy)}
	bed.Until("a refusal at max_logins", func() bool {
		return strings.Contains(fmt.Sprint(tryLibpq(bed, proxy)),
			"too many logins in progress (limits.max_logins is 2)")
	})
	silent[0].Close()
	admitted()
	requireOneConnectionThroughout(bed, primary, standby)

	strict := bed.Tap("strict", primary, certified.ForWalproxy(), testbed.Set("tls.required", true))
	requireFailure(bed, tryLibpq(bed, strict, "sslmode=disable"), "must connect with TLS")
	bed.Must(tryLibpq(bed, strict))
	impatient := bed.Tap("impatient", primary, testbed.Set("limits.login_timeout", "50ms"))
	requireError(bed, bed.Dial(impatient).ReadReply().Error, "57014", "limits.login_timeout")
}

func TestIdleSocketsCannotTakeTheLogsDescriptors(t *testing.T) {
	const openFiles = 200
	bed := parallelBed(t)
	primary := bed.Primary("primary", smallSegments)
	proxy := bed.Proxy("proxy", primary, testbed.Stopped())
	limited := bed.Spawn("limited", []string{
		"/bin/sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$0" run --config "$1"`, openFiles),
		bed.Walproxy(), proxy.ConfigPath,
	})
	limited.WaitForLog("allows fewer clients than limits.max_connections")
	bed.Eventually("the proxy", func() error { return tryLibpq(bed, proxy) })
	client := bed.Connect(proxy)
	stream := client.Stream(client.Position())

	for range openFiles {
		bed.Dial(proxy)
		bed.Dial(proxy.Admin)
		local, err := consoleproto.Dial(t.Context(), proxy.DataDir)
		bed.Must(err)
		bed.Cleanup(func() { local.Close() })
	}
	requireError(bed, bed.Dial(proxy).ReadReply().Error, "53300", "limit on open files")
	stream.ReadTo(primary.WriteWAL(4)) // each segment is a new file
	_, err := proxy.Get("/healthz")
	bed.Must(err)
	if strings.Contains(limited.Log(), "too many open files") {
		t.Error("the proxy ran out of descriptors")
	}
}
