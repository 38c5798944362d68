package proxy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/upstream"
)

const (
	// probeInterval is how often the hosts not followed are asked for a newer timeline.
	probeInterval = time.Second
	// probeGrace is how long, once one host will do, the others have to offer better.
	probeGrace = 300 * time.Millisecond
	// probeTimeout bounds a host that logs in and then falls silent.
	probeTimeout = 10 * time.Second
)

// newerPrimary ends a stream because another host has been promoted.
type newerPrimary struct{ candidate }

func (n newerPrimary) Error() string {
	return fmt.Sprintf("%s has been promoted to timeline %d", n.host, n.History.Timeline)
}

func (s *Server) lineage() lineage {
	log := s.log.Load()
	if log == nil {
		return lineage{}
	}
	state := log.State()
	return lineage{log.Layout().SystemID, log.History(), state.NewestTimeline, state.Confirmed}
}

// examine asks a host who it is, and fails if the log cannot follow it.
func (s *Server) examine(ctx context.Context, conn *upstream.Conn) (candidate, error) {
	ours := s.lineage() // first, or a host could seem behind what it has just sent
	id, err := conn.Identify(ctx)
	if err == nil {
		id.History, err = conn.ReadHistory(ctx, id.History.Timeline)
	}
	if err != nil {
		return candidate{}, fmt.Errorf("%s: %w", conn.Host, err)
	}
	if conn.Role() == "tap" {
		return candidate{}, fmt.Errorf("%s is a walproxy tap: name it in upstream.tap, and its primary in upstream.conninfo", conn.Host)
	}
	c := candidate{id, conn.Host, conn.InRecovery()}
	return c, ours.judge(c, len(s.settings.Load().hosts) > 1)
}

// probe examines a host under a name that synchronous_standby_names does not list.
func (s *Server) probe(ctx context.Context, host upstream.Host) (candidate, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := s.settings.Load().conninfo().Dial(ctx, host, map[string]string{"application_name": "walproxy probe"})
	if err != nil {
		return candidate{}, err
	}
	defer conn.Close()
	return s.examine(ctx, conn)
}

// chooseHost probes all hosts at once and returns the best.
func (s *Server) chooseHost(ctx context.Context) (upstream.Host, error) {
	hosts := s.settings.Load().hosts
	if len(hosts) == 1 {
		return hosts[0], nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	candidates, errs := make([]candidate, len(hosts)), make([]error, len(hosts))
	var probes, grace sync.WaitGroup
	for i, host := range hosts {
		probes.Go(func() {
			if candidates[i], errs[i] = s.probe(ctx, host); errs[i] == nil {
				grace.Go(func() { s.sleep(ctx, probeGrace); cancel() })
			}
		})
	}
	probes.Wait()
	cancel()
	grace.Wait()

	var usable []candidate
	var reasons []string
	for i, err := range errs {
		if err == nil {
			usable = append(usable, candidates[i])
		} else {
			reasons = append(reasons, err.Error())
		}
	}
	if len(usable) == 0 {
		return upstream.Host{}, errors.New("no host can be followed: " + strings.Join(reasons, "; "))
	}
	return best(usable).host, nil
}

// watchHost probes one host until ctx ends, and ends ctx if that host reaches a timeline above the given one.
func (s *Server) watchHost(ctx context.Context, host upstream.Host, above uint32, end context.CancelCauseFunc) {
	for s.sleep(ctx, probeInterval) {
		if c, err := s.probe(ctx, host); err == nil && c.History.Timeline > above {
			end(newerPrimary{c})
		}
	}
}
