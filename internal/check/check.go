// Package check is `walproxy check`: it tests a configuration against this host
// and the live cluster, and says what to fix.
//
// It changes nothing: it creates no slot, reports no position, takes no lock and
// leaves no file. An error is something configured that cannot work, or that stops
// the running proxy or commits; a warning is a risk or a waste.
package check

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
)

// topicTimeout keeps a silent server from holding up the other topics.
const topicTimeout = 15 * time.Second

// topic is one part of a proxy's check.
type topic struct {
	name string
	run  func(context.Context, *inspection)
}

// topics run in order, and may use what earlier ones learnt.
var topics = []topic{
	{"running", checkRunning},
	{"access", checkProxyAccess},
	{"listen", checkListen},
	{"data_dir", checkStore},
	{"disk", checkDisk},
	{"upstream", checkUpstream},
	{"group", checkGroup},
	{"slot", checkSlot},
	{"commits", checkCommits},
	{"logical", checkLogical},
	{"tap", checkTap},
	{"ahead", checkAhead},
	{"passthrough", checkPassthrough},
	{"archive", checkArchive},
}

// inspection is what is known so far about a proxy and its cluster.
type inspection struct {
	*Findings
	file *config.Run
	// Neither is set if this user may not look into data_dir.
	running, stopped bool
	// shown is what the running proxy finds wrong.
	shown []status.Problem
	// slots are the running proxy's.
	slots []status.Slot
	// group has the proxies of group.conninfo that answered, and silent counts the others.
	group  []lineage.Report
	silent int
	// stored is zero until the proxy has first reached its upstream.
	stored  wal.Layout
	servers []*server
	// flush is how long one takes in data_dir, or zero if that is unknown.
	flush time.Duration
	// primary is the server that the proxy would follow, or nil.
	primary *server
}

func (in *inspection) conninfo() connstring.Conninfo {
	return connstring.Conninfo(in.file.Upstream.Conninfo)
}

// Run checks the configuration file of a proxy, a tap or an archive. It fails
// only if that cannot be read.
func Run(ctx context.Context, path string) (*Findings, error) {
	file, err := config.LoadRun(path)
	switch {
	case err == nil:
		return inspectProxy(ctx, path, file), nil
	case slices.Equal(keysOf(path), []string{"archive"}):
		return inspectArchive(ctx, path)
	case slices.Contains(keysOf(path), "wal_dir"):
		return inspectTap(path)
	case slices.Contains(keysOf(path), "pgdata"):
		return nil, errors.New(path + " is for `walproxy prefetch`, which checks it as it starts; " +
			"check takes a proxy's or a tap's file")
	}
	return nil, err
}

// keysOf tells the kinds of file apart, so that a mistake is explained in the right terms.
func keysOf(path string) []string {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	var keys map[string]yaml.Node
	_ = yaml.NewDecoder(io.LimitReader(file, 1<<20)).Decode(&keys) // the loader has better words for it
	return slices.Collect(maps.Keys(keys))
}

func inspectProxy(ctx context.Context, path string, file *config.Run) *Findings {
	in := &inspection{Findings: &Findings{topic: "config"}, file: file}
	err := reachProxy(ctx, file.DataDir)
	in.running = err == nil
	in.stopped = err != nil && !errors.Is(err, fs.ErrPermission)
	if in.running {
		in.ok("%s is valid, and its proxy is running", path)
	} else {
		in.ok("%s is valid", path)
	}
	for _, warning := range file.Warnings() {
		in.warn("%s", warning).fix("correct or remove that keyword")
	}
	for _, topic := range topics {
		in.topic = topic.name
		ctx, cancel := context.WithTimeout(ctx, topicTimeout)
		topic.run(ctx, in)
		cancel()
	}
	for _, s := range in.servers {
		s.close()
	}
	return in.Findings
}

func reachProxy(ctx context.Context, dataDir string) error {
	ctx, cancel := context.WithTimeout(ctx, topicTimeout)
	defer cancel()
	client, err := consoleclient.DialLocal(ctx, dataDir)
	if err == nil {
		client.Close()
	}
	return err
}
