package health

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"syscall"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/lineage"
)

// proxyVisit is a proxy and, if it has answered, its console.
type proxyVisit struct {
	Proxy
	console *consoleclient.Client
	// report is nil for a proxy that has no log yet.
	report *lineage.Report
}

// askSelf goes through the socket in data_dir, which takes no admin user.
func (s Survey) askSelf(ctx context.Context) *proxyVisit {
	v := &proxyVisit{Proxy: Proxy{Address: s.File.Listen, Self: true}}
	v.console, v.Err = consoleclient.DialLocal(ctx, s.File.DataDir)
	v.read(ctx)
	v.Name = cmp.Or(v.Name, s.File.Upstream.ApplicationName)
	return v
}

func (s Survey) askMember(ctx context.Context, member connstring.Conninfo) *proxyVisit {
	host, _ := member.OnlyHost() // config has made it so
	v := &proxyVisit{Proxy: Proxy{Address: host.String()}}
	dial := func() (*consoleclient.Client, error) { return consoleclient.Dial(ctx, member) }
	v.console, v.Err = unlessRefused(s.Refusals, "console of "+v.Address, loginPause, dial)
	v.read(ctx)
	return v
}

// read uses only commands that every release has.
func (v *proxyVisit) read(ctx context.Context) {
	if v.Err == nil {
		v.Doc, _, v.Err = v.console.Status(ctx)
	}
	if v.Err != nil {
		// The text is all that is left of a connection attempt.
		v.IsDown = strings.Contains(v.Err.Error(), syscall.ECONNREFUSED.Error())
		return
	}
	v.Name = v.Doc.Upstream.ApplicationName
	v.Slot = v.Doc.Upstream.Slot
	v.Instance = v.Doc.Instance
	if v.Doc.Timeline == 0 {
		return
	}
	report, err := v.console.Report(ctx, "SHOW FENCE")
	if err != nil {
		v.Proxy = Proxy{Address: v.Address, Self: v.Self, Err: fmt.Errorf("SHOW FENCE: %w", err)}
		return
	}
	v.report = &report
	v.Name = report.Name
	v.Instance = report.Instance
}

func (v *proxyVisit) isSame(other *proxyVisit) bool {
	return v.Instance != "" && v.Instance == other.Instance
}

func (v *proxyVisit) close() {
	if v.console != nil {
		v.console.Close()
	}
}
