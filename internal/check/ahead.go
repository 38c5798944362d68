package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
)

const roundTripSamples = 7

// These give the mean time of a flush of WAL in milliseconds, or no row if the server does not time them.
const (
	flushTimeFrom18 = `select sum(fsync_time) / sum(fsyncs) from pg_stat_io where object = 'wal' and context = 'normal'
		having sum(fsync_time) > 0 and current_setting('track_wal_io_timing')::bool`
	flushTimeUpTo17 = `select wal_sync_time / wal_sync from pg_stat_wal
		where wal_sync_time > 0 and current_setting('track_wal_io_timing')::bool`
)

// commitPath is what a commit waits for when the proxy has a tap.
type commitPath struct{ primaryFlush, roundTrip, proxyFlush time.Duration }

func (p commitPath) confirmed() time.Duration { return max(p.primaryFlush, p.proxyFlush) + p.roundTrip }

func (p commitPath) ahead() time.Duration { return max(p.primaryFlush, p.roundTrip+p.proxyFlush) }

// checkAhead estimates what upstream.acknowledge: ahead saves a commit, whether or not it is set.
func checkAhead(ctx context.Context, in *inspection) {
	if in.primary == nil || in.primary.isProxy() { // another proxy sends early bytes itself
		return
	}
	if in.file.Upstream.AcknowledgesAhead() && in.file.Upstream.Tap == "" {
		in.warn("upstream.acknowledge is ahead, but with no tap there is nothing to acknowledge ahead").
			fix("run `walproxy tap` beside the primary, and set upstream.tap")
	}
	if in.primary.conn.InRecovery() || in.flush == 0 {
		return
	}
	level, roundTrip, err := timeShow(ctx, in.primary.conn, "synchronous_commit")
	if err != nil {
		in.warn("not checked: %v", err).fix("run the check again")
		return
	}
	path := commitPath{roundTrip: roundTrip, proxyFlush: in.flush}
	if level == "remote_write" {
		path.proxyFlush = 0
	}
	path.primaryFlush = leadOfTap(ctx, in)
	if path.primaryFlush == 0 {
		path.primaryFlush = flushByStatistics(ctx, in.primary)
	}
	in.ok("%s", path.estimate())
}

// estimate makes do without the primary's flush, which only a write could measure.
func (p commitPath) estimate() string {
	if p.primaryFlush == 0 {
		return fmt.Sprintf("ahead saves a commit up to the round trip of %s, and all of it if the primary's flush "+
			"takes %s or more; with track_wal_io_timing, or a tap in use, that is measured too",
			brief(p.roundTrip), brief(p.roundTrip+p.proxyFlush))
	}
	return fmt.Sprintf("ahead saves a commit about %s: %s and not %s, with a flush of %s on the primary, "+
		"a round trip of %s and a wait of %s for this disk",
		brief(p.confirmed()-p.ahead()), brief(p.ahead()), brief(p.confirmed()),
		brief(p.primaryFlush), brief(p.roundTrip), brief(p.proxyFlush))
}

func brief(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1e3) }

// timeShow returns a setting, and the median time that it takes to ask for it.
func timeShow(ctx context.Context, conn *pgclient.Conn, name string) (value string, _ time.Duration, err error) {
	var times []time.Duration
	for range roundTripSamples {
		began := time.Now()
		value, err = conn.Show(ctx, name)
		if err != nil {
			return "", 0, err
		}
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	return value, times[len(times)/2], nil
}

// leadOfTap is how long before the walsender's the tap's bytes have lately come, or zero. That is the primary's flush.
func leadOfTap(ctx context.Context, in *inspection) time.Duration {
	client, err := consoleclient.DialLocal(ctx, in.file.DataDir)
	if err != nil {
		return 0
	}
	defer client.Close()
	doc, _, err := client.Status(ctx)
	if err != nil || doc.Tap.State != status.Streaming {
		return 0
	}
	return time.Duration(doc.Tap.LeadSeconds * float64(time.Second))
}

// flushByStatistics is zero for a role that cannot run SQL, too.
func flushByStatistics(ctx context.Context, s *server) time.Duration {
	query := flushTimeUpTo17
	if s.conn.Version().TimesWALInStatIO {
		query = flushTimeFrom18
	}
	rows, err := s.query(ctx, query)
	if err != nil || len(rows) != 1 || len(rows[0]) != 1 {
		return 0
	}
	milliseconds, _ := strconv.ParseFloat(rows[0][0], 64)
	return time.Duration(milliseconds * float64(time.Millisecond))
}

// checkHorizon asks a tap for what a proxy needs before it acknowledges ahead.
func checkHorizon(ctx context.Context, in *inspection, tap connstring.Host, s *server) {
	if !in.file.Upstream.AcknowledgesAhead() || s.isProxy() {
		return
	}
	horizon, err := askHorizon(ctx, in, tap, s)
	switch {
	case errors.Is(err, errNoHorizon):
		in.warn("the tap at %s is too old to send a horizon, so nothing is acknowledged ahead", tap).
			fix("upgrade the tap")
	case err != nil:
		in.warn("cannot get a horizon from the tap at %s: %v", tap, err).fix("see the tap's log")
	case horizon.At == 0:
		in.warn("the tap at %s cannot read all of its wal_dir, so nothing is acknowledged ahead", tap).
			fix("see the tap's log")
	default:
		in.ok("the tap at %s sends a horizon, as ahead needs", tap)
	}
}

var errNoHorizon = errors.New("the tap's first message is no horizon")

func askHorizon(ctx context.Context, in *inspection, tap connstring.Host, s *server) (protocol.Horizon, error) {
	var horizon protocol.Horizon
	params := map[string]string{
		"application_name":   applicationName,
		protocol.ParamAhead:  "on",
		protocol.ParamWindow: "1", // too small for any WAL
	}
	conn, err := pgclient.DialTap(ctx, in.conninfo(), tap, s.host, params)
	if err != nil {
		return horizon, err
	}
	defer conn.Close()
	stream, err := conn.Start(ctx, "", s.Flushed, s.History.Timeline)
	if err != nil {
		return horizon, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	// An old tap would otherwise say nothing.
	if err := stream.Send(protocol.Status{Time: time.Now(), WantReply: true}.Append(nil)); err != nil {
		return horizon, err
	}
	err = stream.Receive(func(payload []byte) error {
		if payload[0] != protocol.KindHorizon {
			return errNoHorizon
		}
		return horizon.Decode(payload)
	})
	return horizon, err
}
