package follow

import (
	"errors"
	"slices"
	"time"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/lineage"
)

// deadEndPatience lets a refusal pass that mends itself, such as that of a near proxy which has just restarted.
const deadEndPatience = 2 * time.Second

// refusals are what an upstream that answers can say, and that no retry will change.
var refusals = []error{
	errGone, buffer.ErrOtherHistory,
	lineage.ErrOtherCluster, lineage.ErrOtherBranch, lineage.ErrUnproven, lineage.ErrBehind,
}

func isDeadEnd(err error) bool {
	return errors.As(err, new(*haltedError)) ||
		slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}

// DeadEnd returns why the log cannot go on though its upstream answers, or nil.
// Only an operator can end that, or a source that turns up to fill a gap.
func (f *Follower) DeadEnd() error {
	if f.store.IsFenced() {
		return nil
	}
	return f.state.lastingDeadEnd()
}
