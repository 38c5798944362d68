package follow

import (
	"context"
	"fmt"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// haltedError is a loss that upstream.on_lost_commits does not allow.
type haltedError struct {
	host connstring.Host
	loss buffer.Loss
}

func (h *haltedError) Error() string {
	return fmt.Sprintf("the WAL of %s parts from this proxy's at %s and drops %d commits held here; "+
		"`walproxy resume --force` sets them aside and follows it", h.host, h.loss.From, h.loss.Commits)
}

// route is the way from the log's timeline to a proven upstream's.
type route struct {
	conn     *pgclient.Conn
	log      *store.Log
	upstream lineage.Candidate
	// heir is the upstream's ballot, if the proxy honours it.
	heir ballot.Ballot
	// before is the log's lineage as the connection began.
	before lineage.Lineage
}

// isOtherServer reports a primary that is not the host last followed.
func (r route) isOtherServer() bool {
	isPrimary := kindOf(r.conn, r.upstream) == ofPrimary
	return isPrimary && r.before.LastHost != "" && r.before.LastHost != r.upstream.Host.String()
}

// isAsBefore reports the host and the timeline that the log was last on.
func (r route) isAsBefore() bool {
	return r.before.LastHost == r.upstream.Host.String() && r.before.History.Timeline == r.upstream.History.Timeline
}

// verdict is what becomes of commits that the upstream lacks, given the last timeline that it shares.
func (r route) verdict(shared uint32) buffer.Verdict {
	if r.heir.Excuses(r.upstream.History.ForksSince(shared)) {
		return buffer.NoQuorum
	}
	return buffer.Lost
}

// takeRoute goes back to the timeline that the log shares with the upstream, and
// then takes every fork in the upstream's history that the log has reached.
func (f *Follower) takeRoute(ctx context.Context, r route, shared uint32) error {
	if at, isAncestor := r.log.History().Shared(shared); isAncestor {
		at = min(at, r.log.State().Confirmed)
		if err := f.recordLoss(r, at, shared); err != nil {
			return err
		}
		if err := r.log.Rewind(at, shared); err != nil {
			return err
		}
	}
	for {
		state := r.log.State()
		at, ended := r.upstream.History.Shared(state.Timeline)
		if !ended && r.heir != 0 { // the log was on the heir's timeline before it knew the ballot
			return r.log.Amend(func(s *ballot.Standing) { s.Entered(state.Timeline, r.heir) })
		}
		if !ended || at > state.Confirmed {
			return nil
		}
		if err := f.fork(ctx, r, at); err != nil {
			return err
		}
	}
}

func (f *Follower) fork(ctx context.Context, r route, at wal.LSN) error {
	if err := f.recordLoss(r, at, r.log.History().Timeline); err != nil {
		return err
	}
	next := r.upstream.History.TimelineAt(at)
	ctx, cancel := context.WithTimeout(ctx, f.settings.Get().Upstream.Timeout)
	defer cancel()
	histories, err := r.conn.HistoryFiles(ctx, r.log.History().Timeline, next)
	if err != nil {
		return err
	}
	var heir ballot.Ballot
	if next == r.upstream.History.Timeline {
		heir = r.heir
	}
	return r.log.Fork(at, next, histories, heir)
}

// recordLoss fails if dropping the WAL from a position on needs an operator's word.
func (f *Follower) recordLoss(r route, at wal.LSN, shared uint32) error {
	loss, err := r.log.RecordLossAs(at, r.verdict(shared))
	if err != nil {
		return err
	}
	return f.lossPolicy(r).Allow(loss)
}

// lossPolicy applies upstream.on_lost_commits, and halts the follower or lets it go on.
func (f *Follower) lossPolicy(r route) buffer.LossPolicy {
	verdict := r.verdict(r.log.History().Timeline)
	allow := func(loss buffer.Loss) error {
		if loss.LostCommits() == 0 || f.settings.Get().Upstream.OnLostCommits != "halt" {
			f.state.clearHalt()
			return nil
		}
		halt := &haltedError{host: r.upstream.Host, loss: loss}
		f.state.setHalt(halt)
		return halt
	}
	return buffer.LossPolicy{Verdict: verdict, IsOtherServer: r.isOtherServer(), Allow: allow}
}
