package proxy

import (
	"context"
	"fmt"

	"go.uber.org/zap"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/fanout"
	"github.com/walproxy/walproxy/proxy/internal/follow"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// handover is the proxy's side of `walproxy handover` and `walproxy resume`.
// Each step that changes the log runs while the follower is paused. It checks
// its conditions before that too, so that a refusal costs no connection.
type handover struct {
	follower *follow.Follower
	clients  *fanout.Clients
	dir      disk.Dir
	logger   *zap.Logger
}

func refuse(format string, args ...any) error {
	return pgserver.Errorf(pgerrcode.ObjectNotInPrerequisiteState, format, args...)
}

// Fence stops acknowledgement up to a timeline, and returns what the log has then.
func (h *handover) Fence(log *store.Log, timeline uint32) (contents store.Contents, err error) {
	if err := checkFence(log.State(), timeline); err != nil {
		return store.Contents{}, err
	}
	err = h.follower.WhilePaused(func(follow.Paused) error {
		if err := checkFence(log.State(), timeline); err != nil {
			return err
		}
		if err := log.Fence(timeline); err != nil {
			return store.ClientError(err)
		}
		h.logger.Warn("fenced by a handover",
			zap.Uint32("timeline", timeline), zap.Stringer("received_lsn", log.State().Received))
		contents, err = log.Contents()
		if err != nil {
			return store.ClientError(err)
		}
		return nil
	})
	return contents, err
}

// checkFence keeps a command that was delayed until after the promotion from fencing the new primary.
func checkFence(state buffer.State, timeline uint32) error {
	if state.NewestTimeline > timeline {
		return refuse("cannot fence timeline %d: this proxy has seen timeline %d", timeline, state.NewestTimeline)
	}
	return nil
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

// Resume lets a fenced proxy follow its upstream again, or with force a halted one too.
func (h *handover) Resume(ctx context.Context, log *store.Log, force bool) (outcome string, err error) {
	state := log.State()
	if halt := h.follower.Halted(); halt != nil && !force {
		return "", refuse("%v", halt)
	}
	sawPromotion := state.NewestTimeline > state.Timeline
	if !state.Fenced && (!force || !sawPromotion) { // a healthy proxy keeps its connection
		return "the proxy is not fenced", nil
	}
	err = h.follower.WhilePaused(func(paused follow.Paused) error {
		h.clients.Revoke()
		if force {
			outcome, err = h.resumeByForce(paused, log)
		} else {
			outcome, err = resumeIfConfirmed(ctx, paused, log)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	h.logger.Warn("resumed by an operator", zap.String("outcome", outcome))
	return outcome, nil
}

func (h *handover) resumeByForce(paused follow.Paused, log *store.Log) (outcome string, err error) {
	if loss, wasHalted := paused.AcceptLoss(); wasHalted {
		return fmt.Sprintf("accepted the loss of %d commits; their WAL is set aside in %s",
			loss.Commits, h.dir.Path(loss.Directory())), nil
	}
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
