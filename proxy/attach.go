package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/protocol"
)

// attempt follows the best host until something goes wrong or another is
// promoted. While fenced it only waits for a promotion.
func (f *follower) attempt(ctx context.Context) error {
	var err error
	if f.isFenced() {
		err = f.awaitNewer(ctx, connstring.Host{}, searchInterval)
	} else {
		err = f.followBest(ctx)
	}
	// Stored at once: the old primary is deposed even if the new one never answers again.
	if promoted := (newerPrimary{}); errors.As(err, &promoted) {
		return cmp.Or(f.sawTimeline(f.log.Load(), promoted.History.Timeline), err)
	}
	return err
}

// followBest watches the other hosts from the start, because the chosen one can fall silent at any step.
func (f *follower) followBest(ctx context.Context) error {
	host, err := f.chooseHost(ctx)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	var promoted error
	watcher.Go(func() {
		if f.sleep(ctx, probeInterval) {
			promoted = f.awaitNewer(ctx, host, probeInterval)
			end(promoted)
		}
	})
	err = f.follow(ctx, host)
	end(err)
	watcher.Wait()
	if errors.As(promoted, new(newerPrimary)) {
		return promoted
	}
	return err
}

// follow connects to a host, brings the log to where it can stream from that
// host, and streams until something goes wrong.
func (f *follower) follow(ctx context.Context, host connstring.Host) error {
	file := f.settings.Load()
	setup, cancel := context.WithTimeout(ctx, max(file.Upstream.Timeout, probeTimeout))
	defer cancel()
	conn, err := pgclient.Dial(setup, file.conninfo(), host, f.startupParams(true))
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := f.examine(setup, conn)
	if err != nil {
		return err
	}
	log, err := f.meet(setup, conn, c)
	if err != nil {
		return err
	}
	if err := f.followForks(ctx, conn, log, c); err != nil {
		return err
	}
	feed, err := log.Follow()
	if err != nil {
		return err
	}
	stream, err := f.startStream(ctx, conn, feed.Start(), log.History().Timeline)
	if err != nil {
		return err
	}
	return f.receive(ctx, stream, feed, c)
}

// sawTimeline deposes the upstreams on older timelines, which may lift the fence.
func (f *follower) sawTimeline(log *buffer.Log, timeline uint32) error {
	fenced := log.State().Fenced
	if err := log.SawTimeline(timeline); err != nil {
		return err
	}
	if fenced && !log.State().Fenced {
		f.release.revoke()
		f.logger.Info("a newer timeline has lifted the fence", zap.Uint32("timeline", timeline))
	}
	return nil
}

// startupParams name the proxy and, if early, opt in to the early stream.
func (f *follower) startupParams(early bool) map[string]string {
	file := f.settings.Load()
	params := map[string]string{"application_name": file.Upstream.ApplicationName}
	if early {
		params[protocol.ParamWindow] = strconv.FormatInt(buffer.Window(int64(file.Buffer.Memory)), 10)
		params[protocol.ParamCompression] = file.Upstream.Compression
	}
	return params
}

// meet learns what an acceptable upstream has to tell. It returns the log, which it creates the first time.
func (f *follower) meet(ctx context.Context, conn *pgclient.Conn, c candidate) (*buffer.Log, error) {
	settings, err := readCluster(ctx, conn)
	if err != nil {
		return nil, err
	}
	layout, err := settings.layout(c.SystemID)
	if err != nil {
		return nil, err
	}
	log := f.log.Load()
	if log != nil && layout != log.Layout() {
		return nil, fmt.Errorf("%s has WAL segments of %d bytes, and this data_dir of %d", c.host, layout.SegmentSize, log.Layout().SegmentSize)
	}
	if err := f.rememberCluster(settings); err != nil {
		return nil, err
	}
	if log != nil {
		return log, log.SawTimeline(c.History.Timeline)
	}

	file := f.settings.Load()
	restart, err := conn.SlotPosition(ctx, file.Upstream.Slot)
	if err != nil {
		return nil, err
	}
	timeline, start, err := startingPoint(c.Identity, restart, file.Upstream.StartLSN)
	if err != nil {
		return nil, err
	}
	if restart == 0 {
		if err := f.createSlot(ctx, conn); err != nil {
			return nil, err
		}
	}
	histories, err := conn.HistoryFiles(ctx, 1, timeline)
	if err != nil {
		return nil, err
	}
	if err := f.slots.create(); err != nil {
		return nil, err
	}
	if log, err = buffer.Create(f.logOptions(), layout, timeline, start, histories); err != nil {
		return nil, fmt.Errorf("creating the log in %s: %w", f.dir, err)
	}
	f.adoptLog(log)
	return log, log.SawTimeline(c.History.Timeline)
}

func (f *follower) createSlot(ctx context.Context, conn *pgclient.Conn) error {
	slot := f.settings.Load().Upstream.Slot
	created, err := conn.CreateSlot(ctx, slot)
	if created {
		f.logger.Info("created the upstream slot", zap.String("slot", slot), zap.Stringer("host", conn.Host))
	}
	return err
}

// followForks takes every fork in the upstream's history that the log has reached.
func (f *follower) followForks(ctx context.Context, conn *pgclient.Conn, log *buffer.Log, c candidate) error {
	for {
		state := log.State()
		at, ended := c.History.Shared(state.Timeline)
		if !ended || at > state.Confirmed {
			f.setHalt(nil)
			return nil
		}
		loss, err := log.RecordLoss(at)
		if err != nil {
			return err
		}
		if loss.Commits > 0 && loss != f.accepted && f.settings.Load().Upstream.OnLostCommits == "halt" {
			halt := &haltedError{c.host, loss}
			f.setHalt(halt)
			return halt
		}
		next := c.History.TimelineAt(at)
		fetch, cancel := context.WithTimeout(ctx, f.settings.Load().Upstream.Timeout)
		histories, err := conn.HistoryFiles(fetch, state.Timeline, next)
		cancel()
		if err == nil {
			f.acker.acknowledged.Store(min(f.acker.acknowledged.Load(), uint64(at)))
			err = log.Fork(next, histories)
		}
		if err != nil {
			return err
		}
		f.slots.cutBack(at)
		f.streams.announce(true)
	}
}

func (f *follower) startStream(ctx context.Context, conn *pgclient.Conn, at lsn, timeline uint32) (*pgclient.Stream, error) {
	file := f.settings.Load()
	ctx, cancel := context.WithTimeout(ctx, file.Upstream.Timeout)
	defer cancel()
	stream, err := conn.Start(ctx, file.Upstream.Slot, at, timeline)
	if pgclient.HasCode(err, "42704") { // as on a standby just promoted
		if err = f.createSlot(ctx, conn); err == nil {
			stream, err = conn.Start(ctx, file.Upstream.Slot, at, timeline)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot stream from %s at %s: %w", conn.Host, at, err)
	}
	return stream, nil
}
