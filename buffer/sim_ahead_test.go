package buffer

import "slices"

// promise is the most that a node has acknowledged to a living primary. Each
// commit in it returns once that primary has flushed it, whatever the node does meanwhile.
type promise struct {
	to   *life
	upTo lsn
}

// heardByPrimary returns how much of what a node reports lets commits return,
// now or later. Up to confirmed, that is taken to be all.
func (n *node) heardByPrimary(s State, write, flush lsn) (heardWrite, heardFlush lsn) {
	c := n.connection
	switch {
	case c.server == n.primary && s.Timeline == n.primary.Timeline:
		return write, flush
	case c.server != nil || c.reader == nil || c.reader.IsVoid():
		return min(write, s.Confirmed), min(flush, s.Confirmed)
	}
	// Any report may still be on its way to the nearer proxy, whose own position bounds it.
	c.reported = max(c.reported, flush)
	var passedOn lsn
	if near := n.upstream.connection; near != nil && near.server == n.primary && s.Timeline == n.primary.Timeline {
		_, passedOn = near.feed.Positions()
	}
	heardFlush = max(min(flush, s.Confirmed), min(c.reported, passedOn))
	if heardFlush > s.Confirmed {
		n.counts["acknowledgements ahead through a chain"]++
	}
	return heardFlush, heardFlush
}

// checkAhead holds what a primary hears beyond confirmed to that primary's own WAL.
func (n *node) checkAhead(s State, write, flush lsn) {
	if write <= s.Confirmed {
		return
	}
	tail := n.bytesOf(s.Confirmed, write)
	wroteTailToo := func(l *life) bool { return l != n.primary && l.Matches(tail, s.Confirmed) }
	switch {
	case !n.ahead:
		n.failf("guarantee 2: %s acknowledges %s, with %s confirmed", n.name, write, s.Confirmed)
	case write > s.Vouched:
		n.failf("guarantee 3: %s acknowledges %s, and vouches only for %s", n.name, write, s.Vouched)
	case !n.primary.Matches(tail, s.Confirmed):
		n.failf("guarantee 2: %s acknowledges bytes up to %s that its primary did not write", n.name, write)
	case s.Mark <= n.primary.began && !slices.ContainsFunc(n.lives, wroteTailToo):
		// A handover could not tell such a tail from that of an earlier life on another proxy.
		n.failf("%s acknowledges %s, and its mark is on no WAL of this life of the primary", n.name, write)
	}
	if n.promise.to != n.primary {
		n.promise = promise{to: n.primary}
	}
	n.promise.upTo = max(n.promise.upTo, flush)
	n.returnCommits()
}

// returnCommits counts what the primary has flushed of the promise as acknowledged.
func (n *node) returnCommits() {
	if n.promise.to != n.primary {
		return
	}
	returned := min(n.promise.upTo, n.primary.flushed)
	if returned > n.acknowledged {
		n.counts["commits acknowledged ahead"] += n.countAcknowledged(returned)
	}
}

// commitSteadily is a spell in which the steps come in their usual order, as a tap needs to earn its trust.
func (n *node) commitSteadily() {
	for range 1 + n.random.IntN(8) {
		for _, step := range []func(*node){(*node).receive, (*node).useTap, (*node).useTap, (*node).flush} {
			n.withNextProxy(step)
		}
		if !n.oneIn(4) {
			n.primaryFlushes()
			n.withNextProxy((*node).receive)
			n.withNextProxy((*node).flush)
			n.withNextProxy(func(n *node) { n.succeeds(n.log.advanceMark) })
		}
	}
	if n.log.Trust().Earned {
		n.strikeWithCommitsHeld()
	}
}

// strikeWithCommitsHeld has something happen while the walsender lags behind the tap.
func (n *node) strikeWithCommitsHeld() {
	n.useTap()
	n.flush()
	switch n.random.IntN(4) {
	case 0:
		n.primaryFlushes()
		n.handover()
	case 1:
		n.primaryFlushes()
		n.promoteLaggard()
	case 2:
		n.primaryWrites()
		n.primaryCrashes()
		n.disconnect()
	}
}

// withNextProxy takes a step on a node and then, with no faults, on the one that follows it.
func (n *node) withNextProxy(step func(*node)) {
	step(n)
	n.check()
	if next := n.downstream; next != nil && next.log != nil && !next.hasFailed() && !n.oneIn(8) {
		n.sendDownstream()
		n.quietly(func() {
			next.deliver()
			step(next)
		})
		next.check()
	}
}
