package follow

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

var (
	errSelf    = errors.New("it is this proxy")
	errReached = errors.New("the goal is reached")
)

// fillFromPeer takes as much of the log's timeline as another proxy is proven to share with the upstream.
func (g gap) fillFromPeer(ctx context.Context, member connstring.Conninfo) error {
	host, err := member.OnlyHost()
	if err != nil {
		return err
	}
	setup, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	console, err := consoleclient.Dial(setup, member)
	if err != nil {
		return err
	}
	defer console.Close()
	peer, err := g.provePeer(setup, console)
	if err == nil {
		err = g.streamFromPeer(ctx, member, host, peer)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", host, err)
	}
	return nil
}

func (g gap) provePeer(ctx context.Context, console *consoleclient.Client) (lineage.StandIn, error) {
	report, err := console.Report(ctx, "SHOW FENCE")
	if err != nil {
		return lineage.StandIn{}, err
	}
	if report.Instance == g.follower.store.Instance {
		return lineage.StandIn{}, errSelf
	}
	peer := lineage.WAL{Layout: g.log.Layout(), Digest: console.Digest, Witness: console.Witness}
	return report.StandInFor(ctx, peer, g.upstream, g.upstream.DigestOver(g.conn))
}

func (g gap) streamFromPeer(
	ctx context.Context, member connstring.Conninfo, host connstring.Host, peer lineage.StandIn,
) error {
	feed, limit, err := g.open(ctx, peer.Digest)
	if err != nil {
		return err
	}
	goal := min(limit, peer.End)
	if confirmed := g.log.State().Confirmed; goal <= confirmed {
		return fmt.Errorf("it has none of the upstream's WAL beyond %s", confirmed)
	}
	setup, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := pgclient.Dial(setup, member, host, map[string]string{"application_name": "walproxy gap"})
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := conn.Start(setup, "", feed.Start(), g.log.History().Timeline)
	if err != nil {
		return err
	}
	into := g.newFiller(feed, host.String())
	err = g.receiveUpTo(ctx, stream, into, goal)
	if into.hasFilled() { // the next try gets the rest
		return nil
	}
	return err
}

// receiveUpTo reports no position, so no commit can return through the peer's quorum.
func (g gap) receiveUpTo(ctx context.Context, stream *pgclient.Stream, into *filler, goal wal.LSN) error {
	if err := stream.Detach(); err != nil {
		stream.Close()
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	timeout := g.follower.settings.Get().Upstream.Timeout
	silence := silenceWatch{timeout: timeout, interval: statusInterval, tick: func(bool) {
		_ = stream.Send(protocol.Status{Time: time.Now()}.Append(nil)) // whoever reads meets the error too
	}}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() { silence.run(ctx, end, stream) })

	end(storeAndFlush(stream, g.log, func(payload []byte) error {
		if payload[0] == protocol.KindKeepalive {
			return nil
		}
		var m protocol.WAL
		if err := m.Decode(payload); err != nil {
			return err
		}
		wanted := m.Data[:min(wal.LSN(len(m.Data)), goal-into.next)]
		if err := into.add(m.Start, wanted); err != nil {
			return err
		}
		if into.next == goal {
			return errReached
		}
		return nil
	}))
	return context.Cause(ctx)
}
