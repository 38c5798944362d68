package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"strconv"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// Handover is the proxy's side of `walproxy handover` and `walproxy resume`.
type Handover interface {
	// Fence returns what the log has as the fence goes up.
	Fence(log *store.Log, timeline uint32) (store.Contents, error)
	Release(log *store.Log, name string, end wal.LSN) error
	Resume(ctx context.Context, log *store.Log, force bool) (outcome string, err error)
}

// instance lets a handover tell one proxy under two names from two proxies.
var instance = rand.Text()

func (c *Console) showFence(_ context.Context, log *store.Log, _ []string) (table, error) {
	contents, err := log.Contents()
	if err != nil {
		return table{}, store.ClientError(err)
	}
	return fenceRow(contents), nil
}

// fenceRow gives positions as text, in which 0/0 is not NULL.
func fenceRow(contents store.Contents) table {
	return oneRow(record{
		{"instance", instance},
		{"system_id", strconv.FormatUint(contents.SystemID, 10)},
		{"timeline", contents.Timeline},
		{"newest_timeline", contents.NewestTimeline},
		{"fenced", strconv.FormatBool(contents.Fenced)},
		{"oldest_lsn", contents.Oldest.String()},
		{"confirmed_lsn", contents.Confirmed.String()},
		{"vouched_lsn", contents.Vouched.String()},
		{"received_lsn", contents.Received.String()},
		{"history", string(contents.HistoryFile)},
	})
}

func (c *Console) fence(_ context.Context, log *store.Log, arguments []string) (table, error) {
	timeline, err := strconv.ParseUint(arguments[0], 10, 32)
	if err != nil {
		return table{}, pgserver.Errorf(pgerrcode.InvalidParameterValue, "%.40q is not a timeline", arguments[0])
	}
	contents, err := c.Handover.Fence(log, uint32(timeline))
	if err != nil {
		return table{}, err
	}
	return fenceRow(contents), nil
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
