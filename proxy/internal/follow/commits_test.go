package follow

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

// watchOf returns the watch of a proxy named p1, whose upstream has a role and shows some settings.
func watchOf(t *testing.T, role string, show func(name string) string) *commitWatch {
	f := fixture.New(t)
	address := f.Listen(func(ctx context.Context, conn *pgserver.Conn) error {
		if err := conn.Ready(map[string]string{protocol.ParamRole: role}); err != nil {
			return err
		}
		return conn.ServeQueries(ctx, func(_ context.Context, text string) error {
			if text == "IDENTIFY_SYSTEM" {
				columns := []pgserver.Column{pgserver.Text("id"), pgserver.Text("timeline"), pgserver.Text("lsn")}
				return conn.SendRows(columns, [][]any{{"7", "1", "0/100"}}, text)
			}
			name := strings.TrimPrefix(text, "SHOW ")
			return conn.SendRows([]pgserver.Column{pgserver.Text(name)}, [][]any{{show(name)}}, "SHOW")
		})
	})
	f.Reload(fmt.Sprintf("upstream: {conninfo: '%s', application_name: p1}", address))
	return newCommitWatch(newProber(f.Settings, f.Store), f.Logger)
}

func TestWhoseCommitsWaitForTheProxy(t *testing.T) {
	for _, c := range []struct{ role, names, want string }{
		{"", "", "not named"},
		{"", "ANY 1 (p2, p3)", "not named"},
		{"", "FIRST 1 (p2, P1)", "named"},
		{"", "*", "named"},
		{"", "SOME 1 (p2)", "unknown"},
		{"proxy", "", "unknown"},
	} {
		settings := map[string]string{"synchronous_standby_names": c.names, "synchronous_commit": "remote_write"}
		watch := watchOf(t, c.role, func(name string) string { return settings[name] })
		current, _ := watch.ask(t.Context(), watch.hosts.settings.Get().Hosts[0])
		got := "unknown"
		if current != nil {
			got = map[bool]string{true: "named", false: "not named"}[current.NamesProxy]
			if current.StandbyNames != c.names || current.Level != "remote_write" || current.Flushed != 0x100 {
				t.Errorf("%q was read as %+v", c.names, current)
			}
		}
		if got != c.want {
			t.Errorf("under %q on a server of role %q, the proxy is %s, want %s", c.names, c.role, got, c.want)
		}
	}
}

func TestOnlyARecentAnswerAllowsAPause(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		latest           *CommitSettings
		reliable, renews bool
	}{
		"none":   {nil, false, false},
		"named":  {&CommitSettings{NamesProxy: true, askedAt: now}, false, false},
		"fresh":  {&CommitSettings{askedAt: now}, true, false},
		"ageing": {&CommitSettings{askedAt: now.Add(-renewAfter)}, true, true},
		"stale":  {&CommitSettings{askedAt: now.Add(-reliableFor)}, false, true},
	} {
		watch := newCommitWatch(nil, nil)
		watch.latest.Store(c.latest)
		reliable := watch.renew(now)
		if renews := len(watch.wanted) > 0; reliable != c.reliable || renews != c.renews {
			t.Errorf("%s: reliable is %t, and renewal %t", name, reliable, renews)
		}
	}
}
