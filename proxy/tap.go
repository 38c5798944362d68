package proxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
)

const (
	// tapInterval is how often the tap learns the confirmed position, and so how
	// long it stays lost after a record that it left to the walsender.
	tapInterval = 100 * time.Millisecond
	tapTimeout  = 4 * time.Second
)

// restTap ends a tap connection that does not pay.
type restTap struct {
	duration time.Duration
	reason   string
}

func (r restTap) Error() string { return r.reason }

// useTap takes early bytes for as long as the upstream connection lasts.
// Nothing that goes wrong here touches that connection.
func (f *follower) useTap(ctx context.Context, primary connstring.Host) {
	defer f.setTap(func(tap *status.Tap) { tap.State = status.Off })
	var policy tapPolicy
	var lastError string
	f.setTap(func(tap *status.Tap) { tap.State = status.Connecting })
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		began := f.clock.Now()
		err := f.tapOnce(ctx, primary, &policy)
		if ctx.Err() != nil {
			return
		}
		if f.clock.Now().Sub(began) > 5*lastRetry {
			delay = firstRetry
		}
		wait := delay
		if rest := (restTap{}); errors.As(err, &rest) {
			wait = rest.duration
			f.setTap(func(tap *status.Tap) { tap.State, tap.Error, tap.Reason = status.Resting, "", rest.reason })
			if wait == shortestRest {
				f.logger.Info("resting the tap", zap.String("reason", rest.reason))
			}
		} else {
			f.setTap(func(tap *status.Tap) { tap.State, tap.Error = status.Connecting, err.Error() })
			if err.Error() != lastError {
				f.logger.Warn("not using the tap; commits are as safe, and slower", zap.Error(err))
			}
		}
		if lastError = err.Error(); !f.sleep(ctx, wait) {
			return
		}
	}
}

func (f *follower) setTap(change func(*status.Tap)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.tap)
}

func (f *follower) tapStatus() status.Tap {
	f.mu.Lock()
	defer f.mu.Unlock()
	tap := f.tap
	tap.Mode = f.settings.Load().Upstream.TapMode
	return tap
}

// tapOnce runs one tap connection, which only ever ends in an error.
func (f *follower) tapOnce(ctx context.Context, primary connstring.Host, policy *tapPolicy) error {
	log := f.log.Load()
	systemID, timeline := log.Layout().SystemID, log.History().Timeline
	stream, hints, err := f.dialTap(ctx, primary, log)
	if err != nil {
		return err
	}
	if err := stream.Detach(); err != nil {
		stream.Close()
		return err
	}
	f.setTap(func(tap *status.Tap) { tap.State, tap.Error = status.Streaming, "" })
	f.lead.measure(true)
	defer f.lead.measure(false)

	ctx, end := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	var told lsn
	watcher.Go(func() {
		f.watchSilence(ctx, end, stream, tapTimeout, tapInterval, func(ping bool) {
			confirmed, err := hints.Confirmed()
			if err == nil && (ping || confirmed != told) {
				told = confirmed
				err = stream.Send(protocol.Status{Write: told, Time: f.clock.Now(), WantReply: ping}.Append(nil))
			}
			if err = errors.Join(err, f.judgeTap(policy)); err != nil {
				end(err)
			}
		})
	})
	visit := func(payload []byte) error {
		if payload[0] == protocol.KindKeepalive {
			return nil
		}
		m, err := decodeEarly(payload, systemID, timeline)
		if err == nil {
			err = hints.Add(m.Start, m.Data)
		}
		if err == nil {
			f.streams.announce(false)
			f.lead.arrived(m.Start + lsn(len(m.Data)))
		}
		return err
	}
	end(f.serveStream(stream, visit))
	return context.Cause(ctx)
}

func (f *follower) dialTap(ctx context.Context, primary connstring.Host, log *buffer.Log) (*pgclient.Stream, *buffer.Hints, error) {
	file := f.settings.Load()
	host, err := connstring.TapHost(file.Upstream.Tap, primary)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := pgclient.DialTap(ctx, file.conninfo(), host, primary, f.startupParams(true))
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	id, err := conn.Identify(ctx)
	if err != nil {
		return nil, nil, err
	}
	if ours := log.Layout().SystemID; id.SystemID != ours {
		return nil, nil, fmt.Errorf("the tap at %s reads another cluster: its system identifier is %d, and the upstream's is %d", host, id.SystemID, ours)
	}
	hints := log.TakeHints()
	start, err := hints.Confirmed()
	if err != nil {
		return nil, nil, err
	}
	stream, err := conn.Start(ctx, "", start, log.History().Timeline)
	return stream, hints, err
}

// judgeTap publishes the latest measurement, and returns a restTap if it is time for one.
func (f *follower) judgeTap(policy *tapPolicy) error {
	samples, enough := f.lead.take()
	if !enough {
		return nil
	}
	lead, gain := samples.means()
	reason := fmt.Sprintf("early WAL leads by %s and saves %s a flush; %s is worth the tap's cost",
		lead.Round(time.Microsecond), gain.Round(time.Microsecond), worthwhileGain)
	f.setTap(func(tap *status.Tap) {
		tap.LeadSeconds, tap.GainSeconds, tap.Reason = lead.Seconds(), gain.Seconds(), reason
	})
	if rest := policy.judge(gain); rest > 0 && f.settings.Load().Upstream.TapMode == "auto" {
		return restTap{rest, reason}
	}
	return nil
}
