package proxy

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgserver"
)

func init() {
	consoleCommands = append(consoleCommands,
		logCommand("RESUME", "[FORCE]", "Lift a handover's fence; with FORCE, drop released WAL or accept lost commits", resumeCommand))
}

func resumeCommand(ctx context.Context, s *Server, log *buffer.Log, arguments []string) (table, error) {
	f, force := s.follower, len(arguments) > 0
	if force && !strings.EqualFold(arguments[0], "FORCE") {
		return table{}, pgserver.Errorf("42601", "usage: RESUME [FORCE]")
	}
	outcome := "the proxy is not fenced"
	state := log.State()
	if halt := f.halted(); halt != nil && !force {
		return table{}, pgserver.Errorf("55000", "%v", halt)
	}
	// A healthy proxy keeps its connection.
	if state.Fenced || (force && state.NewestTimeline > state.Timeline) {
		err := f.whilePaused(func() (err error) {
			defer s.streams.announce(true)
			s.release.revoke()
			if force {
				outcome, err = f.resumeByForce(log)
			} else {
				outcome, err = "the fence is lifted", f.resumeIfProven(ctx, log)
			}
			return err
		})
		if err != nil {
			return table{}, err
		}
		s.logger.Warn("resumed by an operator", zap.String("outcome", outcome))
	}
	return table{columns: []pgserver.Column{pgserver.Text("outcome")}, rows: [][]any{{outcome}}}, nil
}

func (f *follower) resumeByForce(log *buffer.Log) (outcome string, err error) {
	if halt := f.halt; halt != nil {
		f.setHalt(nil)
		f.accepted = halt.loss
		return fmt.Sprintf("accepted the loss of %d commits; their WAL is set aside in %s", halt.loss.Commits, f.dir.Path(halt.loss.Directory())), nil
	}
	state := log.State()
	if err := log.Unfence(true); err != nil {
		return "", storeError(err)
	}
	outcome = fmt.Sprintf("the proxy follows timeline %d or its successors again", state.Timeline)
	if state.Released > state.Confirmed {
		outcome += fmt.Sprintf("; rebuild the standby that was given the WAL from %s to %s", state.Confirmed, state.Released)
	}
	return outcome, nil
}

func (f *follower) resumeIfProven(ctx context.Context, log *buffer.Log) error {
	ctx, cancel := f.untilPaused(ctx) // a FENCE must not wait for a stalled upstream
	defer cancel()
	var err error
	if state := log.State(); state.Released > state.Confirmed {
		if err = f.proveReleased(ctx, log); err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
	}
	if err == nil {
		err = log.Unfence(false)
	}
	if err != nil {
		return pgserver.Errorf("55000", "the proxy stays fenced: %v; if that WAL is gone for good, use --force and rebuild the standby that was given it", err)
	}
	return nil
}

// proveReleased has the upstream confirm as much of the released WAL as it has
// flushed. The connection reports nothing, so no commit can return through it.
func (f *follower) proveReleased(ctx context.Context, log *buffer.Log) error {
	timeout := max(f.settings.Load().Upstream.Timeout, probeTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	host, err := f.chooseHost(ctx)
	if err != nil {
		return err
	}
	conn, err := f.dialAside(ctx, host)
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := f.examine(ctx, conn)
	if err == nil {
		err = f.sawTimeline(log, c.History.Timeline)
	}
	state := log.State()
	if err != nil || !state.Fenced {
		return err
	}
	feed, err := log.Follow()
	if err != nil {
		return err
	}
	stream, err := conn.Start(ctx, "", feed.Start(), state.Timeline)
	if err != nil {
		return fmt.Errorf("cannot stream from %s at %s: %w", host, feed.Start(), err)
	}
	defer log.Flush(f.acker.update) // the stream may bring more than was released
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	for in := newIntake(f.Server, log, feed); ; {
		if proven, _ := feed.Positions(); proven >= min(state.Released, c.Flushed) {
			return nil
		}
		if err := stream.Receive(in.handle); err != nil {
			return fmt.Errorf("%s: %w", host, cmp.Or(ctx.Err(), err))
		}
	}
}
