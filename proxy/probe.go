package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/pgclient"
)

const (
	// probeInterval is how often the hosts not followed are asked for a newer timeline.
	probeInterval = time.Second
	// searchInterval takes its place while no host is followed, and commits may be waiting.
	searchInterval = 500 * time.Millisecond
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
func (s *Server) examine(ctx context.Context, conn *pgclient.Conn) (candidate, error) {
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

// dialAside connects under a name that synchronous_standby_names does not list.
func (s *Server) dialAside(ctx context.Context, host connstring.Host) (*pgclient.Conn, error) {
	return pgclient.Dial(ctx, s.settings.Load().conninfo(), host, map[string]string{"application_name": "walproxy probe"})
}

// probe examines a host without seeming a standby to it.
func (s *Server) probe(ctx context.Context, host connstring.Host) (candidate, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := s.dialAside(ctx, host)
	if err != nil {
		return candidate{}, err
	}
	defer conn.Close()
	return s.examine(ctx, conn)
}

// probed is the outcome of one probe.
type probed struct {
	host connstring.Host
	candidate
	err error
}

// probeAll probes every host but one, now and at intervals, until ctx ends or
// visit has heard enough. A silent host holds up no other.
func (s *Server) probeAll(ctx context.Context, except connstring.Host, interval time.Duration, visit func(probed) (enough bool)) {
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	busy, results := map[connstring.Host]bool{except: true}, make(chan probed)
	for due := s.clock.After(0); ; {
		select {
		case <-ctx.Done():
			return
		case result := <-results:
			if busy[result.host] = false; ctx.Err() != nil || visit(result) {
				return
			}
		case <-due:
			due = s.clock.After(interval)
			for _, host := range s.settings.Load().hosts { // a reload may have changed them
				if busy[host] {
					continue
				}
				busy[host] = true
				probes.Go(func() {
					c, err := s.probe(ctx, host)
					select {
					case results <- probed{host, c, err}:
					case <-ctx.Done():
					}
				})
			}
		}
	}
}

// chooseHost returns the best host. While one is silent it asks the others
// again, since any of them may be promoted meanwhile.
func (s *Server) chooseHost(ctx context.Context) (connstring.Host, error) {
	hosts := s.settings.Load().hosts
	if len(hosts) == 1 {
		return hosts[0], nil
	}
	var grace sync.WaitGroup
	defer grace.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	latest := map[connstring.Host]probed{}
	s.probeAll(ctx, connstring.Host{}, searchInterval, func(result probed) bool {
		if latest[result.host] = result; result.err == nil {
			grace.Go(func() { s.sleep(ctx, probeGrace); cancel() })
		}
		return !slices.ContainsFunc(hosts, func(host connstring.Host) bool { _, heard := latest[host]; return !heard }) ||
			!slices.Equal(hosts, s.settings.Load().hosts)
	})

	var usable []candidate
	var reasons []string
	for _, host := range hosts {
		if result, heard := latest[host]; !heard {
			reasons = append(reasons, host.String()+" has not answered")
		} else if result.err != nil {
			reasons = append(reasons, result.err.Error())
		} else {
			usable = append(usable, result.candidate)
		}
	}
	if len(usable) == 0 {
		return connstring.Host{}, errors.New("no host can be followed: " + strings.Join(reasons, "; "))
	}
	return best(usable).host, nil
}

// awaitNewer returns a newerPrimary once a host is on a timeline above any that
// the log has seen, or else why ctx ended.
func (s *Server) awaitNewer(ctx context.Context, except connstring.Host, interval time.Duration) (err error) {
	s.probeAll(ctx, except, interval, func(result probed) bool {
		if seen := s.lineage().newestTimeline; result.err == nil && seen != 0 && result.History.Timeline > seen {
			err = newerPrimary{result.candidate}
		}
		return err != nil
	})
	return cmp.Or(err, context.Cause(ctx))
}
