package buffer

import (
	"errors"

	"github.com/walproxy/walproxy/internal/wal"
)

// connection is a node's stream from its upstream. What is on its way still
// arrives after the upstream has crashed or been deposed.
type connection struct {
	feed *Feed

	// From a primary.
	server *life
	next   lsn

	// From a proxy.
	reader  *Reader
	reading bool
	queue   []message
	// horizon is the last that was queued, and reported the most that the node has acknowledged.
	horizon, reported lsn
	// beginnings is that proxy's, when the connection began.
	beginnings int
}

type message struct {
	Step
	data []byte
	// horizon, unless nil, comes before the step.
	horizon *lsn
}

func (n *node) disconnect() {
	if c := n.connection; c != nil && c.reader != nil {
		c.reader.Close()
		c.reader = nil
	}
	n.connection = nil
	if n.tap != nil && n.oneIn(2) { // the log must not rely on its caller for this
		n.tap = nil
	}
}

func (n *node) receive() {
	if c := n.connection; c != nil && c.server != nil && c.server != n.primary && n.oneIn(2) {
		n.disconnect()
	}
	if n.connection == nil {
		n.connect()
		if n.oneIn(2) {
			n.deliver()
		}
	}
	n.deliver()
}

func (n *node) connect() {
	server := n.primary
	history := n.primary.history
	if n.upstream != nil {
		if n.upstream.log == nil {
			return
		}
		history = n.upstream.log.History()
	}
	if history.Timeline > n.log.State().NewestTimeline {
		n.fenced = false
	}
	if !n.succeeds(func() error { return n.log.SawTimeline(history.Timeline) }) || !n.followForks(history) {
		return
	}
	feed, ok := n.follow()
	if !ok {
		return
	}
	c := &connection{feed: feed}
	if n.upstream != nil {
		feed.UpstreamEndsAt(n.upstream.log.State().Confirmed)
		options := ReaderOptions{Timeline: n.timeline, Start: feed.Start(), Window: Window(n.options.Memory)}
		options.ReportsAhead = n.ahead
		c.beginnings = n.upstream.beginnings
		c.reader = n.upstream.log.NewReader(options)
	} else {
		feed.UpstreamEndsAt(server.flushed)
		c.server = server
		c.next = feed.Start()
		if c.next < *server.recycled {
			n.failf("guarantee 4: %s must resume at %s, and its acknowledgements let the primary recycle up to %s",
				n.name, c.next, *server.recycled)
		}
	}
	n.connection = c
}

func (n *node) follow() (feed *Feed, ok bool) {
	ok = n.succeeds(func() (err error) {
		feed, err = n.log.Follow()
		return err
	})
	return feed, ok
}

func (n *node) followForks(history wal.History) bool {
	for {
		state := n.log.State()
		at, ended := history.Shared(state.Timeline)
		if !ended || at > state.Confirmed {
			return true
		}
		recordLoss := func() error {
			_, err := n.log.RecordLoss(at)
			return err
		}
		if n.oneIn(2) && !n.succeeds(recordLoss) {
			return false
		}
		next := history.TimelineAt(at)
		n.note("fork to ", next, " at ", at)
		n.forking = true
		excused, err := n.attempt(func() error { return n.log.Fork(next, n.historiesAfter(state.Timeline, next)) })
		n.forking = false
		n.check()
		if err != nil {
			if !excused && !state.Fenced {
				n.failf("%s cannot fork: %w", n.name, err)
			}
			return false
		}
		if at < state.Confirmed {
			n.counts["forks below confirmed"]++
		}
	}
}

// deliver hands the log its upstream's next messages.
func (n *node) deliver() {
	// What is vouched for may have to be set aside, which waits for the mark and for maintenance.
	if p := n.log.pos; p.vouched() > p.confirmed && !n.canTake(needMaintain|needMark) {
		return
	}
	for range 1 + n.random.IntN(3) {
		c := n.connection
		// Another proxy may send early bytes, and the first of those wait for a write of the mark.
		if c == nil || (c.server == nil && n.log.pos.onlyFlushed && !n.canTake(needMark)) {
			return
		}
		if m, ok := n.nextMessage(c); ok && !n.accept(c, m) {
			n.disconnect()
		}
		n.check()
	}
}

func (n *node) nextMessage(c *connection) (m message, ok bool) {
	if c.server == nil {
		if len(c.queue) == 0 {
			return message{Step: Step{Kind: Ended}}, c.reader == nil
		}
		m = c.queue[0]
		c.queue = c.queue[1:]
		return m, true
	}
	limit, ended := c.server.history.Shared(n.timeline)
	if !ended {
		limit = c.server.flushed
	}
	if c.next >= limit {
		return message{Step: Step{Kind: Ended}}, ended
	}
	from := c.next
	if resent := min(limit, n.log.State().Confirmed); from < resent && !n.oneIn(4) {
		c.next = resent
	} else {
		c.next = n.someCut(c.server.Stream, from, limit, pick(n.world, 1, 3, 12))
	}
	return message{Step: Step{Kind: Confirmed, From: from, To: c.next}, data: c.server.Range(from, c.next)}, true
}

var kindNames = [...]string{
	Confirmed: "WAL", Ended: "the end", Early: "early WAL", Confirm: "a confirmation", Retract: "a retraction",
}

// accept reports whether the connection goes on.
func (n *node) accept(c *connection, m message) bool {
	if n.tracing {
		n.note("gets ", kindNames[m.Kind], " ", m.From, " ", m.To)
	}
	if m.horizon != nil {
		c.feed.Horizon(*m.horizon)
	}
	switch m.Kind {
	case Confirmed:
		flushed := func() error { return c.feed.Flushed(m.From, m.data) }
		if state := n.log.State(); state.Released > state.Confirmed { // which it may contradict
			_, err := n.attempt(flushed)
			return err == nil
		}
		return n.succeeds(flushed)
	case Early: // it may differ from a tail held here
		_, err := n.attempt(func() error { return c.feed.Early(m.From, m.data) })
		if err == nil {
			n.counts["early bytes through a chain"] += len(m.data)
		}
		return err == nil
	case Confirm:
		return n.succeeds(func() error { return c.feed.Confirm(m.To) })
	case Retract:
		return n.succeeds(func() error { return c.feed.Retract(m.To) })
	}
	return false
}

// sendDownstream turns the steps of the next proxy's Reader into messages.
func (n *node) sendDownstream() {
	if n.downstream == nil {
		return
	}
	c := n.downstream.connection
	for i := n.random.IntN(4); i >= 0 && c != nil && c.reader != nil && !c.reading; i-- {
		step, err := c.reader.Next(pick(n.world, 256, 1024))
		if errors.Is(err, ErrVoid) || errors.Is(err, ErrRetracted) && c.beginnings != n.beginnings {
			c.reader.Close()
			c.reader = nil
			return
		}
		if err != nil {
			n.failf("%s ends the next proxy's stream: %w", n.name, err)
		}
		m := message{Step: step}
		if step.Kind == Confirmed || step.Kind == Early {
			c.reading = true
			m.data, err = n.read(c.reader, step)
			c.reading = false
		}
		if horizon := n.log.Trust().Horizon; err == nil && step.Kind == Early && horizon != c.horizon {
			c.horizon = horizon
			m.horizon = &horizon
		}
		if err == nil && step.Kind != Wait {
			c.queue = append(c.queue, m)
		}
		if (err != nil && !errors.Is(err, ErrRetracted)) || step.Kind == Ended {
			n.downstream.stranded = n.downstream.stranded || errors.Is(err, ErrRemoved)
			c.reader.Close()
			c.reader = nil
		}
	}
}
