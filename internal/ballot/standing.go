package ballot

import (
	"fmt"

	"github.com/walproxy/walproxy/internal/wal"
)

// Standing is which upstreams a proxy may acknowledge. It is stored in the mark,
// and each change is durable before it takes effect. At all times
//
//	Followed ≤ Spent ≤ Promise
type Standing struct {
	// NewestTimeline is the highest that an upstream has shown. Older ones are deposed.
	NewestTimeline uint32 `json:"newest_timeline"`
	// FencedTimeline is zero unless a handover has fenced the proxy. A fence with
	// no ballot shuts out every upstream up to this timeline.
	FencedTimeline uint32 `json:"fenced_timeline"`

	// Promise is the highest ballot heard of. A lower one gets nothing.
	Promise Ballot `json:"promise,omitempty"`
	// Spent is the highest ballot that is over: followed, or abandoned. Showing it proves nothing.
	Spent Ballot `json:"spent,omitempty"`
	// Followed is the ballot under which the log's timeline was reached, or zero if it had none.
	Followed Ballot `json:"followed,omitempty"`
	// LosslessSince, unless zero, is a timeline from which every promotion up to NewestTimeline was lossless.
	LosslessSince uint32 `json:"lossless_since,omitempty"`

	// Learning is set while a new log has yet to learn what the lost one may have promised.
	Learning bool `json:"learning,omitempty"`
	// CatchUp, unless zero, ends WAL that the log lacks and that may have been acknowledged in its name:
	// by a lost log, or on a lying tap's word. It lasts until the mark gets there.
	CatchUp wal.LSN `json:"catch_up,omitempty"`
}

// Fenced reports that the proxy acknowledges nothing until a promotion, or an operator, lifts the fence.
func (s Standing) Fenced() bool { return s.FencedTimeline != 0 }

// Awaits reports a promise whose heir the log has yet to reach. It lasts beyond the fence.
func (s Standing) Awaits() bool { return s.Promise > s.Spent }

// IsLearner reports a log that counts in no handover.
func (s Standing) IsLearner() bool { return s.Learning || s.CatchUp != 0 }

// Honours reports whether a ballot that a promoted server shows is still good here.
func (s Standing) Honours(shown Ballot) bool { return shown > s.Spent && shown >= s.Promise }

// Bound returns how much of what is safe may be acknowledged. Zero is nothing.
func (s Standing) Bound(safe wal.LSN) wal.LSN {
	if s.Fenced() || s.Learning {
		return 0
	}
	if s.CatchUp != 0 { // so that a log which has let a new commit return counts, even after a crash
		return min(safe, s.CatchUp-1)
	}
	return safe
}

// CheckFence returns why a fence would be refused, or nil. A command that was
// delayed until after a promotion must not fence the new primary.
func (s Standing) CheckFence(timeline uint32, b Ballot) error {
	if s.NewestTimeline > timeline {
		return fmt.Errorf("cannot fence timeline %d: this proxy has seen timeline %d", timeline, s.NewestTimeline)
	}
	if b != 0 && !s.Honours(b) {
		return fmt.Errorf("cannot promise ballot %s: another handover has come since, with ballot %s", b, s.Promise)
	}
	return nil
}

// Fence promises a ballot that CheckFence allows. With none, it abandons any
// earlier promise, since this fence's heir will have no ballot to show.
func (s *Standing) Fence(timeline uint32, b Ballot) {
	s.FencedTimeline = max(s.FencedTimeline, s.NewestTimeline, timeline)
	if b == 0 {
		s.abandon()
	} else {
		s.Promise = max(s.Promise, b)
	}
}

// SawTimeline notes an upstream that continues the log and shows no good ballot.
func (s *Standing) SawTimeline(timeline uint32) {
	if timeline <= s.NewestTimeline {
		return
	}
	s.NewestTimeline = timeline
	s.LosslessSince = 0
	if timeline > s.FencedTimeline {
		s.FencedTimeline = 0
		s.abandon()
	}
}

// SawHeir notes a promoted server whose ballot the proxy Honours. That lifts
// the fence, whatever its timeline's number.
func (s *Standing) SawHeir(b Ballot, timeline uint32) {
	if b > s.Promise || s.Fenced() {
		s.NewestTimeline = 0 // the timelines seen so far may be a rival's
	}
	s.NewestTimeline = max(s.NewestTimeline, timeline)
	s.Promise = b
	s.FencedTimeline = 0
}

// Entered notes that the log is on a timeline. heir is the ballot of the server
// whose own timeline that is, or zero for one on the way there, or with no ballot.
func (s *Standing) Entered(timeline uint32, heir Ballot) {
	s.NewestTimeline = max(s.NewestTimeline, timeline)
	s.Followed = heir
	s.Spent = max(s.Spent, heir)
	s.Promise = max(s.Promise, heir)
}

// Resume lifts the fence, and abandons its ballot for good.
func (s *Standing) Resume() {
	s.FencedTimeline = 0
	s.abandon()
}

// abandon spends an open promise, whichever note its heir may show.
func (s *Standing) abandon() {
	if s.Awaits() {
		s.Promise = s.Promise.Lossy()
		s.Spent = s.Promise
	}
}

// Learned ends a learner's silence. highest is the highest ballot that it found,
// and upstreamEnd where its upstream had flushed by then.
func (s *Standing) Learned(highest Ballot, upstreamEnd wal.LSN) {
	if highest > s.Promise { // which the others have finished with, or the learner would still wait
		s.Promise = highest
		s.Spent = highest
	}
	s.Learning = false
	s.CatchUp = upstreamEnd
}

// Marked notes how far the log is confirmed and durable.
func (s *Standing) Marked(mark wal.LSN) {
	if mark >= s.CatchUp {
		s.CatchUp = 0
	}
}

// Join makes a learner a full member, on an operator's word.
func (s *Standing) Join() {
	s.Learning = false
	s.CatchUp = 0
}
