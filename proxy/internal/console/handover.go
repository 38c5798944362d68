package console

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// Handover is the proxy's side of `walproxy handover`, `resume` and `join`.
type Handover interface {
	// Fence returns what the log has as the fence goes up.
	Fence(log *store.Log, timeline uint32, promise ballot.Ballot) (store.Contents, error)
	Release(log *store.Log, name string, end wal.LSN) error
	Resume(ctx context.Context, log *store.Log, force bool) (outcome string, err error)
	Join(log *store.Log) (outcome string, err error)
}

func (c *Console) showFence(_ context.Context, log *store.Log, _ []string) (table, error) {
	contents, err := c.Store.Contents(log)
	return fenceRow(contents), err
}

// fenceRow gives positions and ballots as text, in which zero is not NULL.
func fenceRow(contents store.Contents) table {
	return oneRow(record{
		{"instance", contents.Instance},
		{"system_id", strconv.FormatUint(contents.SystemID, 10)},
		{"timeline", contents.History.Timeline},
		{"newest_timeline", contents.NewestTimeline},
		{"fenced", strconv.FormatBool(contents.Fenced())},
		{"oldest_lsn", contents.Oldest.String()},
		{"confirmed_lsn", contents.Confirmed.String()},
		{"vouched_lsn", contents.Vouched.String()},
		{"received_lsn", contents.Received.String()},
		{"history", string(contents.HistoryFile)},
		{"fenced_timeline", contents.FencedTimeline},
		{"promise", contents.Promise.String()},
		{"spent", contents.Spent.String()},
		{"followed", contents.Followed.String()},
		{"lossless_since", contents.LosslessSince},
		{"learning", strconv.FormatBool(contents.Learning)},
		{"catch_up_lsn", contents.CatchUp.String()},
		{"application_name", contents.Name},
		{"slot", contents.Slot},
		{"last_host", contents.LastHost},
	})
}

func (c *Console) fence(_ context.Context, log *store.Log, arguments []string) (table, error) {
	timeline, err := strconv.ParseUint(arguments[0], 10, 32)
	if err != nil {
		return table{}, pgserver.Errorf(pgerrcode.InvalidParameterValue, "%.40q is not a timeline", arguments[0])
	}
	var promise ballot.Ballot
	if len(arguments) > 1 {
		promise, err = ballot.Parse(arguments[1])
		if err != nil {
			return table{}, pgserver.Errorf(pgerrcode.InvalidParameterValue, "%v", err)
		}
	}
	contents, err := c.Handover.Fence(log, uint32(timeline), promise)
	// A handover that sends no ballot argument knows nothing of learners, and would count this one.
	if err == nil && len(arguments) == 1 && contents.IsLearner() {
		return table{}, pgserver.Errorf(pgerrcode.ObjectNotInPrerequisiteState,
			"this proxy is fenced, but it is a learner, whose data_dir is new, so it does not count")
	}
	return fenceRow(contents), err
}

func (c *Console) revoke(context.Context, []string) (table, error) {
	c.Clients.Revoke()
	return table{}, nil
}

func (c *Console) join(ctx context.Context, log *store.Log, arguments []string) (table, error) {
	var outcome string
	var err error
	switch {
	case len(arguments) == 0:
		outcome, err = c.Handover.Join(log)
	case strings.EqualFold(arguments[0], "FORCE"):
		outcome, err = c.StartAgain(ctx)
	default:
		err = pgserver.Errorf(pgerrcode.SyntaxError, "usage: JOIN [FORCE]")
	}
	return oneRow(record{{"outcome", outcome}}), err
}

func (c *Console) knock(lingering context.Context) action {
	return func(_ context.Context, arguments []string) (table, error) {
		return oneRow(record{{"hosts", c.Knock(lingering, arguments[0])}}), nil
	}
}

func (c *Console) witness(ctx context.Context, log *store.Log, arguments []string) (table, error) {
	before, err := parsePosition(arguments[0])
	if err != nil {
		return table{}, err
	}
	witness, err := log.Witness(ctx, before)
	return oneRow(record{{"from_lsn", witness.From.String()}, {"to_lsn", witness.To.String()}}), err
}

func (c *Console) release(_ context.Context, log *store.Log, arguments []string) (table, error) {
	name := arguments[0]
	end, err := parsePosition(arguments[1])
	if err != nil {
		return table{}, err
	}
	if name == "" {
		return table{}, pgserver.Errorf(pgerrcode.InvalidParameterValue, "the standby's application_name is empty")
	}
	return table{}, c.Handover.Release(log, name, end)
}

func (c *Console) resume(ctx context.Context, log *store.Log, arguments []string) (table, error) {
	force := len(arguments) > 0
	if force && !strings.EqualFold(arguments[0], "FORCE") {
		return table{}, pgserver.Errorf(pgerrcode.SyntaxError, "usage: RESUME [FORCE]")
	}
	outcome, err := c.Handover.Resume(ctx, log, force)
	if err != nil {
		return table{}, err
	}
	return oneRow(record{{"outcome", outcome}}), nil
}

func (c *Console) digest(ctx context.Context, log *store.Log, arguments []string) (table, error) {
	from, fromErr := parsePosition(arguments[0])
	to, toErr := parsePosition(arguments[1])
	if err := cmp.Or(fromErr, toErr); err != nil {
		return table{}, err
	}
	digest, err := log.Digest(ctx, from, to)
	if err != nil {
		return table{}, err
	}
	records := nullable{value: digest.Records, null: !digest.Parses}
	return oneRow(record{{"sha256", digest.SHA256}, {"records", records}}), nil
}
