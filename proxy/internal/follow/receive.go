package follow

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/proxy/internal/ack"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// statusInterval is how often the upstream hears from an idle proxy. A
// walsender that has just caught up lets commits return only on the next report.
const statusInterval = time.Second

// receive streams from an upstream into the log until something goes wrong.
func (f *Follower) receive(ctx context.Context, stream *pgclient.Stream, in *intake, upstream lineage.Candidate) error {
	if err := stream.Detach(); err != nil {
		stream.Close()
		return err
	}
	file := f.settings.Get()
	ctx, end := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	silence := silenceWatch{timeout: file.Upstream.Timeout, interval: statusInterval, tick: f.acker.Report}
	helpers.Go(func() { silence.run(ctx, end, stream) })

	from := in.log.State().Confirmed
	f.acker.Attach(ack.Upstream{
		Send: stream.Send, Positions: in.feed.Positions, LogEnd: from, IsProxy: stream.Role == "proxy",
	})
	defer f.acker.Detach()

	// The proxy counts as streaming, and uses the tap, only once the upstream has proved its history.
	announced := false
	announceIfProven := func() {
		if announced || !in.feed.Proven() {
			return
		}
		announced = true
		f.acker.Report(false)
		f.state.streaming(upstream.Host, stream.WireBytes)
		f.logger.Info("streaming from the upstream", zap.Stringer("host", upstream.Host),
			zap.Uint32("timeline", upstream.History.Timeline), zap.Stringer("from", from))
		if file.Upstream.Tap != "" && upstream.History.Timeline == in.timeline {
			helpers.Go(func() { f.tap.run(ctx, in.log, upstream.Host) })
		}
	}
	announceIfProven()
	err := storeAndFlush(stream, in.log, func(payload []byte) error {
		if err := in.take(payload); err != nil {
			return err
		}
		announceIfProven()
		return nil
	})
	if pgclient.HasCode(err, pgerrcode.UndefinedFile) {
		err = fmt.Errorf("the WAL that this proxy needs from %s on is gone from the upstream; "+
			"it keeps serving what it has: %w", in.feed.Start(), err)
	}
	end(fmt.Errorf("%s: %w", upstream.Host, err))
	return context.Cause(ctx)
}

// storeAndFlush has the thread that stored new WAL flush and acknowledge it too.
// With one thread more than there can be flushes, one is always reading. Calls of take never overlap.
func storeAndFlush(stream *pgclient.Stream, log *store.Log, take func(payload []byte) error) error {
	return stream.Serve(buffer.MaxFlushes+1, take, log.Flush)
}
