package follow

import (
	"cmp"
	"context"
	"fmt"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// Paused is a follower that has no upstream connection. It is valid during WhilePaused.
type Paused struct{ follower *Follower }

// WhilePaused closes the upstream connection, and runs a command while the log stands still.
func (f *Follower) WhilePaused(command func(Paused) error) error {
	return f.turns.interruptFor(func() error { return command(Paused{f}) })
}

// Halted returns the lost commits that have stopped the follower as an error, or nil.
func (f *Follower) Halted() error {
	if halt := f.state.halted(); halt != nil {
		return halt
	}
	return nil
}

// AcceptLoss lets a halted follower go on, and returns what that drops.
func (p Paused) AcceptLoss() (loss buffer.Loss, wasHalted bool) {
	halt := p.follower.state.halted()
	if halt == nil {
		return buffer.Loss{}, false
	}
	p.follower.state.clearHalt()
	p.follower.accepted = halt.loss
	return halt.loss, true
}

// ConfirmReleased has the upstream confirm as much of the released WAL as it has
// flushed. The connection reports nothing, so no commit can return through it.
func (p Paused) ConfirmReleased(ctx context.Context, log *store.Log) error {
	ctx, cancel := p.follower.turns.untilWanted(ctx) // a FENCE must not wait for a stalled upstream
	defer cancel()
	if err := p.follower.confirmReleased(ctx, log); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func (f *Follower) confirmReleased(ctx context.Context, log *store.Log) error {
	ctx, cancel := context.WithTimeout(ctx, max(f.settings.Get().Upstream.Timeout, probeTimeout))
	defer cancel()
	host, err := f.hosts.choose(ctx)
	if err != nil {
		return err
	}
	conn, err := f.hosts.dialAside(ctx, host)
	if err != nil {
		return err
	}
	defer conn.Close()
	upstream, err := f.hosts.examine(ctx, conn)
	if err != nil {
		return err
	}
	if err := f.sawTimeline(upstream.History.Timeline); err != nil {
		return err
	}
	state := log.State()
	if !state.Fenced {
		return nil
	}
	return f.confirmUpTo(ctx, conn, log, min(state.Released, upstream.Flushed))
}

func (f *Follower) confirmUpTo(ctx context.Context, conn *pgclient.Conn, log *store.Log, goal wal.LSN) error {
	feed, err := log.Follow()
	if err != nil {
		return err
	}
	in := f.newIntake(log, feed)
	stream, err := conn.Start(ctx, "", feed.Start(), in.timeline)
	if err != nil {
		return fmt.Errorf("cannot stream from %s at %s: %w", conn.Host, feed.Start(), err)
	}
	defer log.Flush() // the stream may bring more than was released
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	for {
		if confirmed, _ := feed.Positions(); confirmed >= goal {
			return nil
		}
		if err := stream.Receive(in.take); err != nil {
			return fmt.Errorf("%s: %w", conn.Host, cmp.Or(ctx.Err(), err))
		}
	}
}
