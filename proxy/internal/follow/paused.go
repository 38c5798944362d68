package follow

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// promotionPatience is how long a silent host delays a resume.
const promotionPatience = 3 * time.Second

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

// AcceptLosses stops counting the commits that are lost, which lets a halted follower go on.
func (f *Follower) AcceptLosses(log *store.Log) ([]buffer.Loss, error) {
	accepted, err := log.AcceptLosses()
	if err == nil {
		f.state.clearHalt()
		f.turns.resumed.Wake()
	}
	return accepted, err
}

// Join ends a learner's wait, and lets the next host that has no WAL left to compare be trusted.
func (p Paused) Join(log *store.Log) error {
	if err := log.Amend((*ballot.Standing).Join); err != nil {
		return err
	}
	return p.follower.store.SetLastHost("")
}

// NotePromotion asks each host once whether it has been promoted, which may lift the fence.
func (p Paused) NotePromotion(ctx context.Context) error {
	ctx, cancel := p.follower.turns.untilWanted(ctx)
	defer cancel()
	ctx, stop := context.WithTimeout(ctx, promotionPatience)
	defer stop()
	if promoted, found := p.follower.hosts.findNewer(ctx); found {
		return p.follower.note(promoted)
	}
	return nil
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
	return f.confirmUpTo(ctx, conn, log, min(log.State().Released, upstream.Flushed))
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
