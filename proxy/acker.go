package proxy

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/protocol"
)

// progress is what a standby reports. Zero is "no such position".
type progress struct{ write, flush, apply lsn }

// acknowledgement is what to tell the upstream, given how far it has confirmed
// the log and how much of that is safe here.
//
// Without a quorum the flush position is invalid. The primary then counts this
// proxy for no commit, and its shutdown waits only for the write position.
func acknowledgement(confirmed, safe lsn, rule *quorum.Rule, standbys []quorum.Standby) (p progress, met bool) {
	if rule == nil {
		return progress{write: safe, flush: safe}, true
	}
	write, flush, apply, met := rule.Reached(standbys)
	if !met {
		return progress{write: confirmed}, false
	}
	return progress{min(safe, write), min(safe, flush), min(safe, apply)}, true
}

// acker writes to the upstream. Whichever goroutine makes progress sends the
// acknowledgement itself, which saves a commit one wake-up.
type acker struct {
	server *Server

	mu     sync.Mutex
	stream *pgclient.Stream
	feed   *buffer.Feed
	// proven is set once the stream has shown that it continues the log.
	proven bool
	// connections counts the streams so far.
	connections uint64
	// reached is the most that this stream has been told under a quorum.
	sent, reached progress
	met           bool
	standbys      []quorum.Standby
	frame         []byte

	// acknowledged is read without mu, which a write to a stalled upstream can hold.
	acknowledged atomic.Uint64
}

func (a *acker) attach(stream *pgclient.Stream, feed *buffer.Feed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stream, a.feed, a.sent, a.reached, a.met = stream, feed, progress{}, progress{}, true
	a.proven = false
	a.connections++
	a.server.timings.restart(a.server.log.Load().State().Confirmed, a.server.io.Now())
}

// prove starts acknowledgement. Any earlier, even the position that the stream
// began at could release commits of another history, which the log lacks.
func (a *acker) prove() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.proven = true
	a.send(true, false)
}

func (a *acker) detach() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stream, a.feed = nil, nil
}

// update acknowledges whatever is new.
func (a *acker) update() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.send(false, false)
}

// report sends the positions, new or not.
func (a *acker) report(wantReply bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.send(true, wantReply)
}

func (a *acker) send(always, wantReply bool) {
	if a.stream == nil {
		return
	}
	confirmed, safe := a.feed.Positions()
	a.server.timings.confirm(confirmed, a.server.io.Now)
	if !a.proven || safe == 0 { // the latter when fenced or failed
		if always { // a sign of life, with no positions
			a.write(protocol.Status{Time: a.server.clock.Now(), WantReply: wantReply}.Append(a.frame[:0]))
		}
		return
	}
	rule := a.server.settings.Load().rule
	a.standbys = a.server.streams.candidates(a.standbys[:0])
	next, met := acknowledgement(confirmed, safe, rule, a.standbys)
	// A standby that reconnects reports less for a moment, which would move the upstream's slot back.
	if met {
		next = progress{max(next.write, a.reached.write), max(next.flush, a.reached.flush), max(next.apply, a.reached.apply)}
		a.reached = next
	}
	if met != a.met {
		a.met = met
		a.logQuorum(rule)
	}
	if next == a.sent && !always {
		return
	}
	a.sent = next
	a.frame = protocol.Status{
		Write: next.write, Flush: next.flush, Apply: next.apply, Time: a.server.clock.Now(), WantReply: wantReply,
	}.Append(a.frame[:0])
	if next.flush != 0 {
		a.acknowledged.Store(uint64(next.flush))
	}
	a.write(a.frame)
	a.server.timings.acknowledge(next.flush, a.server.io.Now)
}

// write needs mu. The receiving goroutine meets the same broken connection, and reports it.
func (a *acker) write(frames []byte) { _ = a.stream.Send(frames) }

// connection numbers the current stream, from one, and says whether it leads to another proxy.
func (a *acker) connection() (number uint64, toProxy bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stream == nil {
		return 0, false
	}
	return a.connections, a.stream.Role == "proxy"
}

// sendFrames writes other messages between acknowledgements, unless their connection is over.
func (a *acker) sendFrames(connection uint64, frames []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stream != nil && connection == a.connections {
		a.write(frames)
	}
}

func (a *acker) logQuorum(rule *quorum.Rule) {
	state := describeQuorum(rule, a.standbys)
	if state.Met {
		a.server.logger.Info("the synchronous quorum is met", zap.Strings("standbys", state.Candidates))
	} else {
		a.server.logger.Warn("no synchronous quorum: commits wait", zap.String("reason", state.Reason))
	}
}

func describeQuorum(rule *quorum.Rule, standbys []quorum.Standby) status.Quorum {
	state := status.Quorum{Met: true, Candidates: []string{}}
	if rule == nil {
		return state
	}
	for _, standby := range standbys {
		state.Candidates = append(state.Candidates, standby.Name)
	}
	slices.Sort(state.Candidates)
	state.Rule, state.Need = rule.String(), rule.Need()
	if _, _, _, state.Met = rule.Reached(standbys); !state.Met {
		state.Reason = fmt.Sprintf("commits wait for a quorum: synchronous_standby_names %s needs %d streaming, and has %d",
			state.Rule, state.Need, len(standbys))
	}
	return state
}
