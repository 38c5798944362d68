package groupsim

import (
	"fmt"
	"slices"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/quorum"
	"github.com/walproxy/walproxy/internal/wal"
)

// server is PostgreSQL. A standby flushes and replays WAL as soon as it gets it.
type server struct {
	world *world
	machine
	host connstring.Host
	walCopy
	flushed wal.LSN
	ballot  ballot.Ballot

	// reign is nil for a standby.
	reign *reign
	// reports outlast a connection, as they do until a walsender notices that it is gone.
	reports [groupSize]quorum.Standby
	// released is the most that a quorum has acknowledged. A commit below it returns once it is flushed.
	released wal.LSN
	// handover is the one that is running on a standby, or that has readied it for promotion.
	handover *handover
}

func (s *server) String() string {
	return fmt.Sprintf("%s: %s flushed %d ballot %s", s.name, s.walCopy, uint64(s.flushed), short(s.ballot))
}

// short keeps a trace readable: a ballot's round, and the start of its random part.
func short(b ballot.Ballot) string { return fmt.Sprintf("%d.%02x", uint64(b)>>30, uint64(b)>>22&0xff) }

// candidate is what lineage.Examine finds.
func (s *server) candidate() lineage.Candidate {
	c := lineage.Candidate{
		Identity:   pgclient.Identity{SystemID: systemID, History: s.history, Flushed: s.flushed},
		Host:       s.host,
		InRecovery: s.reign == nil,
		Relays:     s.reign == nil,
	}
	if !c.Relays {
		c.Ballot = s.ballot
	}
	return c
}

func (s *server) write() {
	if s.reign != nil && !s.down {
		s.records += s.world.newRecord()
		s.world.event("commit is written", s)
	}
}

func (s *server) flush() {
	if !s.down {
		s.flushed = s.end()
		s.returnCommits()
	}
}

// hear takes a proxy's acknowledgement, which may let commits return.
func (s *server) hear(p *proxy, flush wal.LSN) {
	s.reports[p.index] = quorum.Standby{Name: p.name, Flush: flush}
	if _, reached, _, ok := anyTwo.Reached(s.reports[:]); ok {
		s.released = max(s.released, reached)
		s.returnCommits()
	}
}

func (s *server) returnCommits() {
	reached := min(s.released, s.flushed)
	if s.reign != nil && reached > max(s.reign.began.end(), wal.LSN(len(s.reign.returned))) {
		s.reign.returned = s.records[:reached]
		s.world.event("commit returns", s)
		s.world.checkCommits()
	}
}

// streamFrom gives a standby some of a proxy's WAL up to a position.
// It reports false if that does not continue the standby's.
func (s *server) streamFrom(p *proxy, end wal.LSN) bool {
	offered := walCopy{history: p.log.history, records: p.log.records[:end]}
	if !s.leadsTo(offered) {
		return false
	}
	if got := s.world.deliveredOf(s.end(), end); got > s.end() {
		s.walCopy = offered.upTo(got)
		s.flushed = got
		s.world.event("standby streams", s)
	}
	return true
}

// promote takes the timeline after its own or, as with a shared archive, one that nobody has used.
func (s *server) promote() {
	w := s.world
	timeline := s.history.Timeline + 1
	if w.oneIn(3) {
		for _, r := range w.reigns {
			timeline = max(timeline, r.began.history.Timeline+1)
		}
	}
	forks := append(slices.Clip(s.history.Forks), wal.Fork{Timeline: s.history.Timeline, At: s.end()})
	s.history = wal.History{Timeline: timeline, Forks: forks}
	s.handover = nil
	w.event("heir is promoted", s)
	if slices.ContainsFunc(w.reigns, func(r *reign) bool { return r.began.history.Timeline == timeline }) {
		w.event("heir takes a rival's timeline", s)
	}
	s.beginReign()
	w.checkCommits()
	// The end-of-recovery record, which is all that tells two promotions at one position apart.
	s.records += w.newRecord()
	s.flush()
}

func (s *server) beginReign() {
	s.reign = &reign{server: s, ballot: s.ballot, began: s.walCopy}
	s.world.reigns = append(s.world.reigns, s.reign)
}

// crash loses the WAL that is not flushed, and every connection.
func (s *server) crash() {
	s.down = true
	s.world.unflushed += s.records[s.flushed:]
	s.records = s.records[:s.flushed]
	s.reports = [groupSize]quorum.Standby{}
	s.released = 0
	for _, p := range s.world.proxies {
		if p.stream != nil && p.stream.server == s {
			p.stream = nil
		}
	}
	s.world.event("server crashes", s)
	if s.reign != nil && s.reign.ballot != 0 && s.reign.returned == "" {
		s.world.event("heir dies before it commits", s)
	}
}

// rebuild makes the server a standby of a primary. A base backup copies the ballot too.
func (s *server) rebuild(primary *server) {
	s.crash()
	s.down = false
	s.reign = nil
	s.handover = nil
	s.walCopy = primary.upTo(primary.flushed)
	s.flushed = s.end()
	s.ballot = primary.ballot
	s.world.event("server is rebuilt", s)
}
