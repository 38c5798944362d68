package proxy

import (
	"context"
	"fmt"
	"strconv"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/upstream"
	"github.com/walproxy/walproxy/protocol"
)

// attempt connects to the best host, brings the log to where it can stream from
// that host, and streams until something goes wrong.
func (f *follower) attempt(ctx context.Context) error {
	file := f.settings.Load()
	host, err := f.chooseHost(ctx)
	if err != nil {
		return err
	}
	if f.isFenced() {
		if err := f.awaitPromotion(ctx, host); err != nil {
			return err
		}
	}
	setup, cancel := context.WithTimeout(ctx, max(file.Upstream.Timeout, probeTimeout))
	defer cancel()
	conn, err := file.conninfo().Dial(setup, host, f.startupParams(true))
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

// awaitPromotion looks at a host without seeming a standby to it, and fails unless that lifts the fence.
func (f *follower) awaitPromotion(ctx context.Context, host upstream.Host) error {
	c, err := f.probe(ctx, host)
	if err == nil {
		err = f.log.Load().SawTimeline(c.History.Timeline)
	}
	if err != nil {
		return err
	}
	if f.isFenced() {
		return errFenced
	}
	f.release.revoke()
	f.logger.Info("a newer timeline has lifted the fence", zap.Uint32("timeline", c.History.Timeline))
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
func (f *follower) meet(ctx context.Context, conn *upstream.Conn, c candidate) (*buffer.Log, error) {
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

func (f *follower) createSlot(ctx context.Context, conn *upstream.Conn) error {
	slot := f.settings.Load().Upstream.Slot
	created, err := conn.CreateSlot(ctx, slot)
	if created {
		f.logger.Info("created the upstream slot", zap.String("slot", slot), zap.Stringer("host", conn.Host))
	}
	return err
}

// followForks takes every fork in the upstream's history that the log has reached.
func (f *follower) followForks(ctx context.Context, conn *upstream.Conn, log *buffer.Log, c candidate) error {
	for {
		state := log.State()
		at, ended := c.History.Shared(state.Timeline)
		if !ended || at > state.Confirmed {
			return nil
		}
		loss, err := log.RecordLoss(at)
		if err != nil {
			return err
		}
		f.mu.Lock()
		accepted := f.accepted == loss
		f.mu.Unlock()
		if loss.Commits > 0 && !accepted && f.settings.Load().Upstream.OnLostCommits == "halt" {
			return haltedError{fmt.Errorf("the timeline of %s forks at %s and drops %d commits held here; "+
				"`walproxy resume --force` sets them aside and follows it", c.host, at, loss.Commits), loss}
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

func (f *follower) startStream(ctx context.Context, conn *upstream.Conn, at lsn, timeline uint32) (*upstream.Stream, error) {
	file := f.settings.Load()
	ctx, cancel := context.WithTimeout(ctx, file.Upstream.Timeout)
	defer cancel()
	stream, err := conn.Start(ctx, file.Upstream.Slot, at, timeline)
	if upstream.HasCode(err, "42704") { // as on a standby just promoted
		if err = f.createSlot(ctx, conn); err == nil {
			stream, err = conn.Start(ctx, file.Upstream.Slot, at, timeline)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot stream from %s at %s: %w", conn.Host, at, err)
	}
	return stream, nil
}
