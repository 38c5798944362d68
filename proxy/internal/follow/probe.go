package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/proxy/internal/settings"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

const (
	// probeInterval is how often the hosts not followed are asked for a newer timeline.
	probeInterval = time.Second
	// searchInterval takes its place while no host is followed, and commits may be waiting.
	searchInterval = 500 * time.Millisecond
	// probeGrace is how long, once one host will do, the others have to offer better.
	probeGrace = 300 * time.Millisecond
	// suspicion is how long a host that has failed the proof is tried last, and not asked for another.
	suspicion = 10 * time.Second
	// probeTimeout bounds a host that logs in and then falls silent.
	probeTimeout = 10 * time.Second
)

// newerPrimary ends an attempt because another host has been promoted.
type newerPrimary struct{ lineage.Candidate }

func (n newerPrimary) Error() string {
	return fmt.Sprintf("%s has been promoted to timeline %d", n.Host, n.History.Timeline)
}

// prober asks the upstream's hosts who they are. Any goroutine may use it.
type prober struct {
	settings *settings.Live
	store    *store.Store

	mu sync.Mutex
	// failedProof is when each host last failed to prove its history.
	failedProof map[connstring.Host]time.Time
}

func newProber(live *settings.Live, dataDir *store.Store) *prober {
	return &prober{settings: live, store: dataDir, failedProof: map[connstring.Host]time.Time{}}
}

// noteFailure remembers a host if an error is a failed proof.
func (p *prober) noteFailure(host connstring.Host, err error) {
	if errors.Is(err, lineage.ErrUnproven) || errors.Is(err, buffer.ErrOtherHistory) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failedProof[host] = time.Now()
	}
}

func (p *prober) failedLately(host connstring.Host) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.failedProof[host]) < suspicion
}

// prove returns the newest of the log's timelines that a candidate shares.
func (p *prober) prove(
	ctx context.Context, conn *pgclient.Conn, log *store.Log, c lineage.Candidate,
) (shared uint32, err error) {
	ours := p.store.Lineage()
	if c.History.Timeline == ours.History.Timeline && !ours.IsHeir(c) {
		// The stream itself starts with the last segment again, and usually that has the witness.
		witness, err := log.Witness(ctx, ours.Confirmed)
		if err != nil || witness.From >= log.Layout().SegmentStart(ours.Confirmed) {
			return ours.History.Timeline, err
		}
	}
	return ours.Prove(ctx, log.WAL(), c, c.DigestOver(conn))
}

// examine asks a host who it is, and fails if the log cannot follow it.
func (p *prober) examine(ctx context.Context, conn *pgclient.Conn) (lineage.Candidate, error) {
	ours := p.store.Lineage() // first, or a host could seem behind what it has just sent
	candidate, err := lineage.Examine(ctx, conn)
	if errors.Is(err, lineage.ErrTap) {
		err = fmt.Errorf("%w: name it in upstream.tap, and its primary in upstream.conninfo", err)
	}
	if err != nil {
		return candidate, err
	}
	if err := p.store.Former(candidate.SystemID).Deposes(candidate); err != nil {
		return candidate, err
	}
	candidate.FailedProof = p.failedLately(conn.Host)
	file := p.settings.Get()
	// An unwanted standby is refused outright, or its timeline could lift a fence with no ballot.
	if candidate.InRecovery && file.Target.NeedsPrimary() {
		return candidate, conn.Meets(file.Target)
	}
	return candidate, ours.Judge(candidate, file.ShunsStandbys(ours.Standing))
}

// dialAside connects under a name that synchronous_standby_names does not list.
func (p *prober) dialAside(ctx context.Context, host connstring.Host) (*pgclient.Conn, error) {
	params := map[string]string{"application_name": pgclient.ProbeName}
	return pgclient.Dial(ctx, p.settings.Get().Conninfo(), host, params)
}

// answer is the outcome of one probe. Without err, the log can follow the candidate.
type answer struct {
	host      connstring.Host
	candidate lineage.Candidate
	// supersedes is set for a promotion that the log has not noted, and whose history is proven.
	supersedes bool
	err        error
	// unwanted is why target_session_attrs passes the host over. Its promotion counts all the same.
	unwanted error
	// isLastResort is set for a host that target_session_attrs takes only if no other will do.
	isLastResort bool
}

// probe examines a host without seeming a standby to it.
func (p *prober) probe(ctx context.Context, host connstring.Host, proveNews bool) answer {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := p.dialAside(ctx, host)
	if err != nil {
		return answer{host: host, err: err}
	}
	defer conn.Close()
	candidate, err := p.examine(ctx, conn)
	target := p.settings.Get().Target
	a := answer{host: host, candidate: candidate, err: err, unwanted: conn.Meets(target)}
	a.isLastResort = !target.Prefers(candidate.InRecovery)
	proveNews = proveNews || a.unwanted != nil // no stream will, and its old primary must not be chosen instead
	log, noLog := p.store.Log()
	if err != nil || noLog != nil || !proveNews || !p.store.Lineage().Supersedes(candidate) {
		return a
	}
	// An heir that a fence waits for is never kept waiting.
	if !candidate.FailedProof || p.store.Lineage().IsHeir(candidate) && p.store.IsFenced() {
		_, a.err = p.prove(ctx, conn, log, candidate)
		a.supersedes = a.err == nil
		p.noteFailure(host, a.err)
	}
	return a
}

// search says how to probe the hosts.
type search struct {
	except    connstring.Host
	interval  time.Duration
	proveNews bool
}

// probeAll probes the hosts now and at intervals, until ctx ends or visit has
// heard enough. A silent host delays no other.
func (p *prober) probeAll(ctx context.Context, how search, visit func(answer) (enough bool)) {
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer)
	busy := map[connstring.Host]bool{how.except: true}
	due := time.After(0)
	for {
		select {
		case <-ctx.Done():
			return
		case a := <-answers:
			busy[a.host] = false
			if ctx.Err() != nil || visit(a) {
				return
			}
		case <-due:
			due = time.After(how.interval)
			for _, host := range p.settings.Get().Hosts { // a reload or Patroni may have changed them
				if busy[host] {
					continue
				}
				busy[host] = true
				probes.Go(func() {
					a := p.probe(ctx, host, how.proveNews)
					select {
					case answers <- a:
					case <-ctx.Done():
					}
				})
			}
		}
	}
}

// choose returns the best host. It decides once all have answered, or probeGrace
// after the first that will do. Until then it asks again and again, since a host
// that was refused may be promoted while another stays silent.
func (p *prober) choose(ctx context.Context) (connstring.Host, error) {
	file := p.settings.Get()
	hosts := file.Hosts
	switch len(hosts) {
	case 0:
		return connstring.Host{}, fmt.Errorf("no host is known: %w",
			cmp.Or(file.PatroniError, settings.ErrPatroniUnheard))
	case 1:
		return hosts[0], nil
	}
	ctx, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	heard := poll{hosts: hosts, latest: map[connstring.Host]answer{}}
	p.probeAll(ctx, search{interval: searchInterval}, func(a answer) bool {
		heard.latest[a.host] = a
		if a.err == nil && a.unwanted == nil && !a.isLastResort {
			time.AfterFunc(probeGrace, stopWaiting)
		}
		reloaded := !slices.Equal(hosts, p.settings.Get().Hosts)
		return heard.isComplete() || reloaded
	})
	return heard.best(p.store.Lineage())
}

// awaitNewer returns a newerPrimary once a host has been promoted, or else why ctx ended.
func (p *prober) awaitNewer(ctx context.Context, except connstring.Host, interval time.Duration) error {
	var promoted error
	p.probeAll(ctx, search{except: except, interval: interval, proveNews: true}, func(a answer) bool {
		if a.supersedes {
			promoted = newerPrimary{a.candidate}
		}
		return a.supersedes
	})
	return cmp.Or(promoted, context.Cause(ctx))
}

// findNewer is awaitNewer for one answer of each host.
func (p *prober) findNewer(ctx context.Context) (promoted lineage.Candidate, found bool) {
	heard := poll{hosts: p.settings.Get().Hosts, latest: map[connstring.Host]answer{}}
	p.probeAll(ctx, search{interval: probeTimeout, proveNews: true}, func(a answer) bool {
		heard.latest[a.host] = a
		promoted, found = a.candidate, a.supersedes
		return found || heard.isComplete()
	})
	return promoted, found
}
