package follow

import (
	"context"
	"fmt"
	"strconv"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// follow connects to a host, brings the log to where it can stream from that
// host, and streams until something goes wrong.
func (f *Follower) follow(ctx context.Context, host connstring.Host) error {
	file := f.settings.Get()
	setup, cancel := context.WithTimeout(ctx, max(file.Upstream.Timeout, probeTimeout))
	defer cancel()
	wantsAhead := f.ahead.isOn()
	conn, err := pgclient.Dial(setup, file.Conninfo(), host, withAhead(startupParams(file), wantsAhead))
	if err != nil {
		return err
	}
	defer conn.Close()
	upstream, err := f.hosts.examine(setup, conn)
	if err != nil {
		return err
	}
	if err := conn.Meets(file.Target); err != nil { // its address may have moved since the probe
		return err
	}
	log, err := f.meet(setup, conn, upstream)
	if err != nil {
		return err
	}
	shared, err := f.hosts.prove(setup, conn, log, upstream)
	if err != nil {
		return err
	}
	path, err := f.enter(ctx, conn, log, upstream, shared)
	if err != nil {
		return err
	}
	learn, err := f.learner.prepare(setup, path)
	if err != nil {
		return err
	}
	feed, err := log.Follow()
	if err != nil {
		return err
	}
	feed.UpstreamEndsAt(upstream.Flushed)
	feed.SetLossPolicy(f.lossPolicy(path))
	stream, err := f.startStream(ctx, conn, feed.Start(), log.History().Timeline)
	if err != nil {
		return err
	}
	in := f.newIntake(log, feed)
	in.ahead = aheadTerms{wanted: wantsAhead, upstream: kindOf(conn, upstream)}
	return f.receive(ctx, stream, in, upstream, learn)
}

// enter notes a proven upstream, and brings the log onto as much of its history as it can.
func (f *Follower) enter(
	ctx context.Context, conn *pgclient.Conn, log *store.Log, upstream lineage.Candidate, shared uint32,
) (route, error) {
	path := route{conn: conn, log: log, upstream: upstream, before: f.store.Lineage()}
	if path.before.IsHeir(upstream) {
		path.heir = upstream.Claim()
	}
	if err := f.note(upstream); err != nil {
		return path, err
	}
	return path, f.takeRoute(ctx, path, shared)
}

// startupParams name the proxy, and opt in to the early stream.
func startupParams(file *settings.Settings) map[string]string {
	return map[string]string{
		"application_name":        file.Upstream.ApplicationName,
		protocol.ParamWindow:      strconv.FormatInt(buffer.Window(int64(file.Buffer.Memory)), 10),
		protocol.ParamCompression: file.Upstream.Compression,
	}
}

// withAhead asks for a horizon, if one is wanted.
func withAhead(params map[string]string, wanted bool) map[string]string {
	if wanted {
		params[protocol.ParamAhead] = "on"
	}
	return params
}

// meet learns the settings of an acceptable upstream. It returns the log, which it creates the first time.
func (f *Follower) meet(ctx context.Context, conn *pgclient.Conn, upstream lineage.Candidate) (*store.Log, error) {
	cluster, err := store.ReadCluster(ctx, conn)
	if err != nil {
		return nil, err
	}
	layout, err := cluster.Layout(upstream.SystemID)
	if err != nil {
		return nil, err
	}
	log, noLog := f.store.Log()
	if noLog == nil && layout != log.Layout() {
		return nil, fmt.Errorf("%s %w: it has WAL segments of %d bytes, and this data_dir of %d",
			upstream.Host, lineage.ErrOtherCluster, layout.SegmentSize, log.Layout().SegmentSize)
	}
	if err := f.store.RememberCluster(cluster); err != nil {
		return nil, err
	}
	if noLog != nil {
		return f.createLog(ctx, conn, upstream, layout)
	}
	return log, nil
}
