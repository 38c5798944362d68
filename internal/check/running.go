package check

import (
	"context"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/health"
	"github.com/walproxy/walproxy/internal/status"
)

// checkRunning repeats what the running proxy finds wrong, which is what `walproxy status` shows.
// The other topics go by the file, and so say what a reload or a start would meet.
func checkRunning(ctx context.Context, in *inspection) {
	if !in.running {
		return
	}
	doc, err := askProxy(ctx, in.file.DataDir)
	if err != nil {
		in.fail("the proxy does not give its status: %v", err).fix("read its log, and restart it if it hangs")
		return
	}
	in.slots = doc.Slots
	in.shown = health.Problems(doc)
	for _, problem := range in.shown {
		in.add(level(problem.Level), "%s", problem.Text).fix("%s", problem.Fix)
	}
	if len(in.shown) == 0 {
		in.ok("the proxy streams from %s, and has no problem", doc.Upstream.Host)
	}
}

func askProxy(ctx context.Context, dataDir string) (status.Proxy, error) {
	client, err := consoleclient.DialLocal(ctx, dataDir)
	if err != nil {
		return status.Proxy{}, err
	}
	defer client.Close()
	doc, _, err := client.FreshStatus(ctx)
	return doc, err
}

// hasShown reports that the running proxy has given an error with these words, which need not be repeated.
func (in *inspection) hasShown(words string) bool {
	return slices.ContainsFunc(in.shown, func(p status.Problem) bool {
		return p.Level == status.Error && strings.Contains(p.Text, words)
	})
}
