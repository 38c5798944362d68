package follow

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/pgversion"
	"github.com/walproxy/walproxy/proxy/internal/ack"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// statusInterval is how often the upstream hears from an idle proxy. A
// walsender that has just caught up lets commits return only on the next report.
const statusInterval = time.Second

// receive streams from an upstream into the log until something goes wrong.
// learn, unless nil, runs beside it.
func (f *Follower) receive(
	ctx context.Context, stream *pgclient.Stream, in *intake, upstream lineage.Candidate,
	learn func(context.Context) error,
) error {
	if err := stream.Detach(); err != nil {
		stream.Close()
		return err
	}
	file := f.settings.Get()
	ctx, end := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	silence := silenceWatch{timeout: file.Upstream.Timeout, interval: statusInterval, tick: func(ping bool) {
		f.acker.Report(ping)
		if f.ahead.isOn() != in.ahead.wanted {
			end(errAheadChanged)
		}
	}}
	helpers.Go(func() { silence.run(ctx, end, stream) })

	from := in.log.State().Confirmed
	f.acker.Attach(ack.Upstream{
		Send:       stream.Send,
		Positions:  in.feed.Reportable,
		Shutdown:   in.feed.Shutdown,
		IsLearning: func() bool { return in.feed.Proven() && in.log.State().Standing.Learning },
		LogEnd:     from,
		IsProxy:    stream.Role == "proxy",
	})
	defer f.acker.Detach()
	f.ahead.setUpstream(in.ahead.upstream)
	// Early bytes have one source while they may be acknowledged, since the next proxy is told only one horizon.
	usesTap := file.Upstream.Tap != "" && upstream.History.Timeline == in.timeline && !in.ahead.trustsUpstream()

	start := opening{follower: f, feed: in.feed, host: upstream.Host, lossPending: true, announce: func() {
		f.acker.Report(false)
		f.state.streaming(upstream.Host, stream.WireBytes)
		f.logger.Info("streaming from the upstream", zap.Stringer("host", upstream.Host),
			zap.Uint32("timeline", upstream.History.Timeline), zap.Stringer("from", from))
		if err := pgversion.Check(pgversion.Major(f.store.Cluster().ServerVersion())); err != nil {
			f.logger.Error("the upstream's version is unknown; following it all the same", zap.Error(err))
		}
		helpers.Go(func() { f.commits.run(ctx, upstream.Host) })
		helpers.Go(func() { f.dropLeftSlots(ctx, upstream) })
		if usesTap {
			source := tapSource{
				log: in.log, primary: upstream.Host, ahead: in.ahead.trustsTap(), hasFarQuorum: f.acker.HasFarQuorum,
			}
			helpers.Go(func() { f.tap.run(ctx, source) })
		}
		if learn != nil {
			helpers.Go(func() {
				if err := learn(ctx); err != nil {
					end(err)
				}
			})
		}
	}}
	batches := batcher{settings: f.settings, commits: f.commits, stream: stream, log: in.log, flushes: &helpers}
	batches.apply = func(payload []byte) error {
		if err := in.take(payload); err != nil {
			f.ahead.noteEnd(err)
			return err
		}
		return start.advance()
	}
	// Whoever runs a tap wants WAL early, and a pause would distort what the tap is seen to save.
	if !usesTap {
		stream.Turn = batches.turn
	}
	err := start.advance()
	if err == nil {
		err = storeAndFlush(stream, in.log, batches.take)
	}
	if pgclient.HasCode(err, pgerrcode.UndefinedFile) {
		err = fmt.Errorf("the WAL that this proxy needs from %s on %w; it keeps serving what it has: %w",
			in.feed.Start(), errGone, err)
	}
	end(fmt.Errorf("%s: %w", upstream.Host, err))
	return context.Cause(ctx)
}

// opening is what a connection has left to settle once it streams.
type opening struct {
	follower *Follower
	feed     *store.Feed
	host     connstring.Host
	// announce is called once: when the upstream has proved its history, and no loss halts the follower.
	announce func()

	lossPending, announced bool
}

// advance is called before the first message, and after each. Soon it has nothing left to do.
func (o *opening) advance() (err error) {
	if (o.announced && !o.lossPending) || !o.feed.Proven() {
		return nil
	}
	state := o.follower.state
	o.lossPending, err = o.feed.ForgetSavedLoss()
	if err != nil {
		return err
	}
	if !o.lossPending {
		state.clearHalt()
	}
	if o.announced || state.halted() != nil {
		return nil
	}
	o.announced = true
	if err := o.follower.store.SetLastHost(o.host.String()); err != nil {
		return err
	}
	o.announce()
	return nil
}

// storeAndFlush has the thread that stored new WAL flush and acknowledge it too.
// With one thread more than there can be flushes, one is always reading. Calls of take never overlap.
func storeAndFlush(stream *pgclient.Stream, log *store.Log, take func(payload []byte) error) error {
	return stream.Serve(buffer.MaxFlushes+1, take, log.Flush)
}
