package follow

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

const (
	// tapInterval is how often the tap learns the confirmed position, and so how
	// long it stays lost after a record that it left to the walsender.
	tapInterval   = 100 * time.Millisecond
	tapTimeout    = 4 * time.Second
	firstTapRetry = 50 * time.Millisecond
)

// tapClient takes early bytes from the upstream's tap. Nothing that goes wrong
// here touches the upstream connection.
type tapClient struct {
	settings *settings.Live
	logger   *zap.Logger
	lead     *leadMeter

	mu    sync.Mutex
	shown status.Tap
}

func newTapClient(live *settings.Live, dataDir *store.Store, logger *zap.Logger) *tapClient {
	t := &tapClient{settings: live, logger: logger, lead: newLeadMeter(), shown: status.Tap{State: status.Off}}
	dataDir.OnFlush(t.lead.flushed)
	dataDir.OnConfirmation(t.lead.confirmed)
	return t
}

// tapSource is the upstream connection that a tap serves.
type tapSource struct {
	log     *store.Log
	primary connstring.Host
	// ahead is set if the tap's bytes may be acknowledged.
	ahead bool
	// hasFarQuorum reports whether commits wait for a proxy that reports ahead.
	hasFarQuorum func() bool
}

// run uses the tap beside a primary, one connection after another, until ctx ends.
func (t *tapClient) run(ctx context.Context, source tapSource) {
	t.show(func(tap *status.Tap) { tap.State = status.Connecting })
	defer t.show(func(tap *status.Tap) { tap.State = status.Off })
	policy := newTapPolicy()
	var lastError string
	delay := backoff.Delay{First: firstTapRetry, Longest: longestRetry}
	for {
		began := time.Now()
		err := t.receive(ctx, source, policy)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > steadyConnection {
			delay.Reset()
		}
		wait := delay.Next()
		var rest tapRest
		if errors.As(err, &rest) {
			wait = rest.duration
			t.reportRest(rest)
		} else {
			t.setState(status.Connecting, err.Error())
			if err.Error() != lastError {
				t.logger.Warn("not using the tap; commits are as safe, and slower", zap.Error(err))
			}
		}
		lastError = err.Error()
		if !backoff.Sleep(ctx, wait) {
			return
		}
	}
}

// receive runs one tap connection, which only ever ends in an error.
func (t *tapClient) receive(ctx context.Context, source tapSource, policy *tapPolicy) error {
	log := source.log
	timeline := log.History().Timeline
	stream, hints, err := t.dial(ctx, source)
	if err != nil {
		return err
	}
	defer hints.Close()
	if err := stream.Detach(); err != nil {
		stream.Close()
		return err
	}
	t.setState(status.Streaming, "")
	t.lead.measure(true)
	defer t.lead.measure(false)

	ctx, end := context.WithCancelCause(ctx)
	var told wal.LSN
	silence := silenceWatch{timeout: tapTimeout, interval: tapInterval, tick: func(ping bool) {
		t.lead.setFarQuorum(source.hasFarQuorum())
		ping = t.lead.startRoundTrip() || ping
		confirmed, err := hints.Confirmed()
		if err == nil && (ping || confirmed != told) {
			told = confirmed
			err = stream.Send(protocol.Status{Write: confirmed, Time: time.Now(), WantReply: ping}.Append(nil))
		}
		if err == nil {
			err = t.judge(policy)
		}
		if err != nil {
			end(err)
		}
	}}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() { silence.run(ctx, end, stream) })

	end(storeAndFlush(stream, log, func(payload []byte) error {
		switch payload[0] {
		case protocol.KindKeepalive:
			t.lead.endRoundTrip()
			return nil
		case protocol.KindHorizon:
			return takeHorizon(payload, source.ahead, func(at wal.LSN) {
				hints.Horizon(at)
				t.lead.setAhead(at != 0)
			})
		}
		m, err := decodeEarly(payload, log.Layout().SystemID, timeline)
		if err != nil {
			return err
		}
		if err := hints.Add(m.Start, m.Data); err != nil {
			return err
		}
		t.lead.arrived(m.Start + wal.LSN(len(m.Data)))
		return nil
	}))
	return context.Cause(ctx)
}

func (t *tapClient) dial(ctx context.Context, source tapSource) (*pgclient.Stream, *store.Hints, error) {
	file := t.settings.Get()
	log := source.log
	host, err := connstring.TapHost(file.Upstream.Tap, source.primary)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	params := withAhead(startupParams(file), source.ahead)
	conn, err := pgclient.DialTap(ctx, file.Conninfo(), host, source.primary, params)
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	id, err := conn.Identify(ctx)
	if err != nil {
		return nil, nil, err
	}
	if ours := log.Layout().SystemID; id.SystemID != ours {
		return nil, nil, fmt.Errorf(
			"the tap at %s reads another cluster: its system identifier is %d, and the upstream's is %d",
			host, id.SystemID, ours)
	}
	hints := log.TakeHints()
	start, err := hints.Confirmed()
	if err != nil {
		return nil, nil, err
	}
	stream, err := conn.Start(ctx, "", start, log.History().Timeline)
	return stream, hints, err
}

// judge publishes the latest measurement, and returns a tapRest if it is time for one.
func (t *tapClient) judge(policy *tapPolicy) error {
	samples, enough := t.lead.take()
	if !enough {
		return nil
	}
	lead, gain := samples.means()
	reason := fmt.Sprintf("the tap saves a commit %s; %s is worth its cost",
		gain.Round(time.Microsecond), worthwhileGain)
	t.show(func(tap *status.Tap) {
		tap.LeadSeconds = lead.Seconds()
		tap.GainSeconds = gain.Seconds()
		tap.Reason = reason
	})
	rest := policy.judge(gain)
	if rest > 0 && t.settings.Get().Upstream.TapMode == "auto" {
		return tapRest{duration: rest, reason: reason}
	}
	return nil
}

func (t *tapClient) reportRest(rest tapRest) {
	t.setState(status.Resting, "")
	if rest.duration == shortestRest { // the longer ones that follow are no news
		t.logger.Info("resting the tap", zap.String("reason", rest.reason))
	}
}

func (t *tapClient) setState(state, failure string) {
	t.show(func(tap *status.Tap) {
		tap.State = state
		tap.Error = failure
	})
}

func (t *tapClient) show(change func(*status.Tap)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.shown)
}

func (t *tapClient) status() status.Tap {
	t.mu.Lock()
	defer t.mu.Unlock()
	tap := t.shown
	tap.Mode = t.settings.Get().Upstream.TapMode
	return tap
}
