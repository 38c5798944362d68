package proxy

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
	"github.com/walproxy/walproxy/proxy/internal/follow"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// handover is the proxy's side of `walproxy handover`, `resume` and `join`.
// Each step that changes the log runs while the follower is paused. It checks
// its conditions before that too, so that a refusal costs no connection.
type handover struct {
	follower *follow.Follower
	clients  *fanout.Clients
	store    *store.Store
	logger   *zap.Logger
}

func refuse(format string, args ...any) error {
	return pgserver.Errorf(pgerrcode.ObjectNotInPrerequisiteState, format, args...)
}

// Fence stops acknowledgement until a promotion, and returns what the log has then.
func (h *handover) Fence(log *store.Log, timeline uint32, promise ballot.Ballot) (contents store.Contents, err error) {
	if err := log.State().Standing.CheckFence(timeline, promise); err != nil {
		return store.Contents{}, refuse("%v", err)
	}
	err = h.follower.WhilePaused(func(follow.Paused) error {
		if err := log.State().Standing.CheckFence(timeline, promise); err != nil {
			return refuse("%v", err)
		}
		h.clients.Revoke() // an earlier handover's standby gets no more
		if err := log.Fence(timeline, promise); err != nil {
			return store.ClientError(err)
		}
		h.logger.Warn("fenced by a handover", zap.Uint32("timeline", timeline),
			zap.Stringer("ballot", promise), zap.Stringer("received_lsn", log.State().Received))
		if promise == 0 {
			h.logger.Warn("the fence has no ballot, so any promotion lifts it, even that of an earlier handover")
		}
		contents, err = h.store.Contents(log)
		return err
	})
	return contents, err
}

// Release sends the held tail to the standby with an application_name.
func (h *handover) Release(log *store.Log, name string, end wal.LSN) error {
	state := log.State()
	if err := checkRelease(state, end); err != nil {
		return err
	}
	if h.clients.IsGranted(name) && max(state.Released, state.Confirmed) == end { // a handover repeats this step
		return nil
	}
	return h.follower.WhilePaused(func(follow.Paused) error {
		if err := checkRelease(log.State(), end); err != nil {
			return err
		}
		h.clients.Revoke()
		if err := log.Release(); err != nil {
			return store.ClientError(err)
		}
		h.clients.Grant(name)
		h.logger.Warn("released the held tail to one standby", zap.String("application_name", name),
			zap.Stringer("from", log.State().Confirmed), zap.Stringer("to", end))
		return nil
	})
}

// checkRelease takes the end that the handover has checked, so that no other tail can leave in its place.
func checkRelease(state buffer.State, end wal.LSN) error {
	if !state.Fenced {
		return refuse("this proxy is not fenced")
	}
	if state.Received != end {
		return refuse("this proxy's WAL ends at %s, not at %s", state.Received, end)
	}
	return nil
}

// Resume lets a fenced proxy follow its upstream again. With force, it also accepts lost commits.
func (h *handover) Resume(ctx context.Context, log *store.Log, force bool) (outcome string, err error) {
	halt := h.follower.Halted()
	state := log.State()
	sawPromotion := state.NewestTimeline != state.Timeline || state.Standing.Awaits()
	switch {
	case halt != nil && !force:
		return "", refuse("%v", halt)
	case force && (halt != nil || !state.Fenced && !sawPromotion):
		outcome, err = h.acceptLosses(log)
	case !state.Fenced && !force: // a healthy proxy keeps its connection
		return notFenced, nil
	default:
		err = h.follower.WhilePaused(func(paused follow.Paused) error {
			outcome, err = h.liftFence(ctx, paused, log, force)
			return err
		})
	}
	if err == nil && outcome != notFenced {
		h.logger.Warn("resumed by an operator", zap.String("outcome", outcome))
	}
	return outcome, err
}

const notFenced = "the proxy is not fenced"

func (h *handover) acceptLosses(log *store.Log) (outcome string, err error) {
	accepted, err := h.follower.AcceptLosses(log)
	if err != nil {
		return "", store.ClientError(err)
	}
	var lines []string
	for _, loss := range accepted {
		lines = append(lines, fmt.Sprintf("accepted the loss of %d commits; their WAL is set aside in %s",
			loss.Commits, h.store.Dir.Path(loss.Directory())))
	}
	return cmp.Or(strings.Join(lines, "\n"), notFenced), nil
}

// liftFence abandons the handover, unless its standby turns out to have been promoted.
func (h *handover) liftFence(
	ctx context.Context, paused follow.Paused, log *store.Log, force bool,
) (outcome string, err error) {
	h.clients.Revoke()
	if log.State().Fenced {
		if err := paused.NotePromotion(ctx); err != nil {
			return "", store.ClientError(err)
		}
		if !log.State().Fenced {
			return "a promotion has lifted the fence", nil
		}
	}
	if force {
		return resumeByForce(log)
	}
	return resumeIfConfirmed(ctx, paused, log)
}

func resumeByForce(log *store.Log) (outcome string, err error) {
	state := log.State()
	if err := log.Unfence(true); err != nil {
		return "", store.ClientError(err)
	}
	outcome = fmt.Sprintf("the proxy follows timeline %d or its successors again", state.Timeline)
	if state.Released > state.Confirmed {
		outcome += fmt.Sprintf("; rebuild the standby that was given the WAL from %s to %s",
			state.Confirmed, state.Released)
	}
	return outcome, nil
}

// resumeIfConfirmed lifts the fence once the upstream has confirmed any WAL that was released.
func resumeIfConfirmed(ctx context.Context, paused follow.Paused, log *store.Log) (outcome string, err error) {
	if state := log.State(); state.Released > state.Confirmed {
		err = paused.ConfirmReleased(ctx, log)
	}
	if err == nil {
		err = log.Unfence(false)
	}
	if err != nil {
		return "", refuse("the proxy stays fenced: %v; "+
			"if that WAL is gone for good, use --force and rebuild the standby that was given it", err)
	}
	return "the fence is lifted", nil
}

// Join takes an operator's word for what a learner, or a proof, could not find out.
func (h *handover) Join(log *store.Log) (outcome string, err error) {
	if deadEnd := h.follower.NeedsNewLog(); deadEnd != nil {
		return "", refuse("this log cannot go on: %v", deadEnd)
	}
	wasLearner := log.State().Standing.IsLearner()
	isCutOff := h.follower.Outage() != 0
	if !wasLearner && !isCutOff { // a healthy proxy keeps its connection
		return "the proxy is a full member already", nil
	}
	if err := h.follower.WhilePaused(func(paused follow.Paused) error { return paused.Join(log) }); err != nil {
		return "", store.ClientError(err)
	}
	outcome = "the proxy trusts the next upstream whose WAL it cannot compare"
	if wasLearner {
		outcome = "the proxy acknowledges, and counts in handovers"
		if isCutOff {
			outcome += "; warning: it had no upstream, so it may lack commits, " +
				"and a handover that counts it may lose them"
		}
	}
	h.logger.Warn("joined by an operator", zap.String("outcome", outcome))
	return outcome, nil
}
