package buffer

import (
	"slices"

	"github.com/walproxy/walproxy/buffer/internal/format"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// promises is what a node has told the world, which no crash takes back.
type promises struct {
	timeline uint32 // zero until there is a log
	history  wal.History
	began    lsn
	oldest   lsn // at the last check
	// acknowledged and shown are the most ever acknowledged and confirmed on the timeline.
	acknowledged, shown lsn
	promise             promise
	fenced              bool
	dropped             []dropped
	// stranded means that retention has removed WAL that it needs in order to go on.
	stranded bool
	// beginnings counts the forks before the oldest WAL.
	beginnings int
}

// dropped is a loss, and the history that names its files.
type dropped struct {
	Loss
	history wal.History
	// keptFrom is From, unless retention had removed that.
	keptFrom lsn
}

// check holds the log to the guarantees, after each step and within I/O calls.
// It takes whatever may be acknowledged as sent.
func (n *node) check() {
	if n.log == nil {
		return
	}
	s := n.log.State()
	last := n.checked
	if s.Timeline != n.timeline {
		n.checkFork()
		last.Confirmed = min(last.Confirmed, s.Confirmed)
	}
	switch truth := n.truth[s.Timeline]; {
	case s.Oldest > s.Mark || s.Confirmed > s.Received || s.Durable > s.Received || s.Mark > s.Confirmed:
		n.failf("%s has positions out of order: %+v", n.name, s)
	case s.Confirmed < last.Confirmed:
		n.failf("guarantee 4: %s took confirmed back from %s to %s", n.name, last.Confirmed, s.Confirmed)
	case s.Confirmed > truth.flushed:
		n.failf("guarantee 1: %s has confirmed %s, and the primary has flushed only %s",
			n.name, s.Confirmed, truth.flushed)
	case s.Confirmed != last.Confirmed && !truth.IsCut(s.Confirmed):
		n.failf("%s has confirmed %s, which ends neither a record nor a page", n.name, s.Confirmed)
	case s.Received < n.acknowledged || s.Vouched < n.acknowledged:
		n.failf("guarantee 3: %s acknowledged %s, and holds WAL up to %s and vouches for %s",
			n.name, n.acknowledged, s.Received, s.Vouched)
	case n.fenced && !s.Fenced:
		n.failf("%s has lost its fence", n.name)
	case len(n.log.damage) > 0:
		n.failf("%s reports damage where there is none: %s", n.name, n.log.Damage())
	}
	if s.Confirmed != last.Confirmed || s.Received != last.Received || s.Retractions != last.Retractions {
		n.checkBytes(s, max(last.Confirmed, s.Oldest))
	}
	if s.Retractions > last.Retractions {
		n.counts["retractions"]++
	}
	n.checked = s
	n.oldest = s.Oldest
	n.shown = max(n.shown, s.Confirmed)
	if n.connection != nil {
		n.checkAcknowledgement(s)
	}
}

func (n *node) bytesOf(from, to lsn) []byte {
	data := make([]byte, to-from)
	reader := blockReader{log: n.log}
	n.quietly(func() {
		if err := reader.read(data, from); err != nil {
			n.failf("guarantee 4: %s cannot read its WAL from %s to %s: %w", n.name, from, to, err)
		}
	})
	reader.close()
	return data
}

// checkBytes compares the log from a confirmed position on.
func (n *node) checkBytes(s State, from lsn) {
	data := n.bytesOf(from, s.Received)
	if !n.truth[s.Timeline].Matches(data[:s.Confirmed-from], from) {
		n.failf("guarantee 4: %s has confirmed bytes between %s and %s that the primary did not flush",
			n.name, from, s.Confirmed)
	}
	if !n.wrongTaps {
		n.checkTail(s, data[s.Confirmed-from:])
	}
}

// checkTail returns the one real history that a handover would release.
func (n *node) checkTail(s State, tail []byte) *life {
	author := n.lifeWith(s.Timeline, s.Confirmed, tail)
	if author == nil {
		n.failf("%s holds WAL up to %s that no one life of the primary wrote", n.name, s.Received)
	}
	again := min(n.shown, s.Received)
	if again > s.Confirmed && !n.truth[s.Timeline].Matches(tail[:again-s.Confirmed], s.Confirmed) {
		n.failf("guarantee 4: %s holds other bytes below %s than it once confirmed", n.name, again)
	}
	return author
}

func (n *node) checkAcknowledgement(s State) {
	_, write, flush := n.connection.feed.Reportable()
	switch {
	case flush > min(write, s.Durable) || write > s.Received:
		n.failf("guarantee 2: %s acknowledges %s, with %s durable", n.name, flush, s.Durable)
	case write != 0 && n.fenced:
		n.failf("%s acknowledges %s behind its fence", n.name, write)
	}
	if server := n.connection.server; server != nil {
		*server.recycled = max(*server.recycled, tinyLayout.SegmentStart(flush))
	}
	write, flush = n.heardByPrimary(s, write, flush)
	n.checkStored(s, flush)
	n.checkAhead(s, write, flush)
	if confirmed := min(flush, s.Confirmed); confirmed > n.acknowledged {
		n.counts["commits acknowledged"] += n.countAcknowledged(confirmed)
	}
}

// countAcknowledged moves acknowledged on, and returns the commits that it has passed.
func (n *node) countAcknowledged(position lsn) (commits int) {
	truth := n.truth[n.timeline]
	commits = commitsIn(truth.Stream, truth.Last(n.acknowledged).End, position)
	n.acknowledged = position
	return commits
}

// checkStored looks at the disk itself.
func (n *node) checkStored(s State, position lsn) {
	truth := n.truth[s.Timeline]
	for at := max(n.acknowledged, s.Oldest); at < position; at = tinyLayout.NextSegment(at) {
		path := format.WALPath(n.history.SegmentFile(tinyLayout, at))
		stored := n.disk.Stored(path + wal.PartialSuffix)
		if stored == nil {
			stored = n.disk.Stored(path)
		}
		from := int(tinyLayout.Offset(at))
		if stored == nil || !truth.Matches(stored[from:min(len(stored), from+int(position-at))], at) {
			n.failf("guarantee 2: %s acknowledges %s, and the disk lacks WAL from %s on", n.name, position, at)
		}
	}
}

// wholeRecords cuts what was acknowledged back to a record's end. Only records are promised.
func (n *node) wholeRecords() lsn {
	if last := n.truth[n.timeline].Last(n.acknowledged); last.Start >= n.began {
		return last.End
	}
	return n.began
}

func (n *node) checkRecovery() {
	s := n.log.State()
	if n.timeline == 0 {
		n.timeline = s.Timeline
		n.history = n.log.History()
		n.began = s.Oldest
		n.acknowledged = s.Oldest
	}
	n.acknowledged = n.wholeRecords()
	if to := n.promise.to; to != nil { // a flush may have ended within a record, whose rest was not durable
		n.promise.upTo = to.Last(n.promise.upTo).End
	}
	n.checked = s
	if s.Received > s.Confirmed {
		n.counts["held tails recovered"]++
	}
	n.check()
	n.checkKept(s)
	n.checkTail(s, n.bytesOf(s.Confirmed, s.Received))
}

// checkKept reads back all that was confirmed or acknowledged and that retention has kept.
func (n *node) checkKept(s State) {
	end := max(s.Confirmed, n.acknowledged)
	if !n.truth[s.Timeline].Matches(n.bytesOf(s.Oldest, end), s.Oldest) {
		n.failf("guarantee 3: %s has not kept its WAL from %s to %s", n.name, s.Oldest, end)
	}
}

// checkRelease reads the released tail as the chosen standby would, and returns who wrote it.
func (n *node) checkRelease(end lsn) *life {
	n.check()
	s := n.log.State()
	reader := n.log.NewReader(ReaderOptions{Timeline: s.Timeline, Start: s.Confirmed})
	defer reader.Close()
	reader.AllowReleased(true)
	var tail []byte
	n.quietly(func() {
		for step, _ := reader.Next(512); step.Kind == Confirmed; step, _ = reader.Next(512) {
			data, _ := n.read(reader, step) // which fails the history for an error without a reason
			tail = append(tail, data...)
		}
	})
	if got := s.Confirmed + lsn(len(tail)); got != end || end < n.acknowledged || s.Durable < end {
		n.failf("guarantee 3: %s released up to %s and sent up to %s, having acknowledged %s",
			n.name, end, got, n.acknowledged)
	}
	if len(tail) > 0 {
		n.counts["tails released"]++
	}
	return n.checkTail(s, tail)
}

// checkFork expects a recorded loss wherever a fork has dropped acknowledged records.
func (n *node) checkFork() {
	history := n.log.History()
	losses := n.log.Losses()
	at, isAncestor := history.Shared(n.timeline)
	if !isAncestor {
		n.failf("guarantee 4: %s went from timeline %d to %d", n.name, n.timeline, history.Timeline)
	}
	keptFrom := max(at, n.oldest)
	var loss Loss
	// Early bytes that were set aside before may begin at the same position.
	isOfFork := func(l Loss) bool { return l.Timeline == n.timeline && l.From == at && l.Verdict == Lost }
	if i := slices.IndexFunc(losses, isOfFork); i >= 0 {
		loss = losses[i]
		n.dropped = append(n.dropped, dropped{loss, n.history, keptFrom})
	}
	lost := commitsIn(n.truth[n.timeline].Stream, keptFrom, n.acknowledged)
	if end := n.wholeRecords(); end > max(at, loss.To) || lost > int(loss.Commits) {
		n.failf("guarantee 3: %s forked at %s, dropping %d commits acknowledged up to %s, and recorded %+v",
			n.name, at, lost, end, loss)
	}
	n.counts["forks"]++
	n.counts["commits set aside"] += int(loss.Commits)
	n.timeline = history.Timeline
	n.history = history
	// Retention may have passed the fork with nothing pruned yet. The log then keeps its older WAL.
	if s := n.log.State(); keptFrom > at && s.Confirmed == tinyLayout.SegmentStart(at) && s.Oldest == s.Confirmed {
		n.counts["forks before the oldest WAL"]++
		at = tinyLayout.SegmentStart(at)
		n.began = at
		n.beginnings++
	}
	n.acknowledged = min(n.acknowledged, at)
	n.shown = min(n.shown, at)
}

// checkSetAside expects each loss's directory to hold records that the primary wrote, with just that many commits.
func (n *node) checkSetAside() {
	for _, d := range n.dropped {
		var kept []byte
		for at := d.keptFrom; at < d.To; at = tinyLayout.NextSegment(at) {
			path := d.Directory() + "/" + d.history.SegmentFile(tinyLayout, at)
			if content, err := disk.ReadFile(n.disk, path); err == nil {
				kept = append(kept, content[tinyLayout.Offset(at):]...)
			}
		}
		if !slices.Contains(n.log.Losses(), d.Loss) || !slices.ContainsFunc(n.lives, func(l *life) bool {
			from := d.keptFrom
			size := int(max(l.Last(d.To).End, from) - from)
			if l.Timeline != d.Timeline || l.End() < d.To || size > len(kept) || !l.Matches(kept[:size], from) {
				return false
			}
			commits := commitsIn(l.Stream, from, d.To)
			return commits == int(d.Commits) || from > d.From && commits < int(d.Commits)
		}) {
			n.failf("guarantee 3: %s has not set aside %+v", n.name, d.Loss)
		}
	}
}
