package follow

import (
	"context"
	"fmt"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// haltedError is a fork that upstream.on_lost_commits does not allow.
type haltedError struct {
	host connstring.Host
	loss buffer.Loss
}

func (h *haltedError) Error() string {
	return fmt.Sprintf("the timeline of %s forks at %s and drops %d commits held here; "+
		"`walproxy resume --force` sets them aside and follows it", h.host, h.loss.From, h.loss.Commits)
}

// followForks takes every fork in the upstream's history that the log has reached.
func (f *Follower) followForks(
	ctx context.Context, conn *pgclient.Conn, log *store.Log, upstream lineage.Candidate,
) error {
	for {
		state := log.State()
		at, ended := upstream.History.Shared(state.Timeline)
		if !ended || at > state.Confirmed {
			f.state.clearHalt()
			return nil
		}
		if err := f.allowLoss(log, at, upstream.Host); err != nil {
			return err
		}
		next := upstream.History.TimelineAt(at)
		fetch, cancel := context.WithTimeout(ctx, f.settings.Get().Upstream.Timeout)
		histories, err := conn.HistoryFiles(fetch, state.Timeline, next)
		cancel()
		if err != nil {
			return err
		}
		if err := log.Fork(at, next, histories); err != nil {
			return err
		}
	}
}

// allowLoss records what a fork would drop, and halts the follower if that needs an operator's word.
func (f *Follower) allowLoss(log *store.Log, fork wal.LSN, host connstring.Host) error {
	loss, err := log.RecordLoss(fork)
	if err != nil {
		return err
	}
	if loss.Commits == 0 || loss == f.accepted || f.settings.Get().Upstream.OnLostCommits != "halt" {
		return nil
	}
	halt := &haltedError{host: host, loss: loss}
	f.state.setHalt(halt)
	return halt
}
