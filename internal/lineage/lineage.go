// Package lineage judges which upstream a proxy may follow, and whether two
// copies of the WAL share a history. `run` and `handover` act on its verdicts,
// and `check` reports them. Only Examine does I/O of its own.
package lineage

import (
	"errors"
	"fmt"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/wal"
)

// Refusals that a caller may want to explain further. Each follows a host's name.
var (
	ErrTap          = errors.New("is a walproxy tap")
	ErrOtherCluster = errors.New("is another cluster")
	ErrUnproven     = errors.New("cannot be shown to continue this proxy's WAL")
	ErrBehind       = errors.New("is behind this proxy")
	ErrOtherBranch  = errors.New("whose history lacks this proxy's timeline")
	// ErrGone comes with an ErrUnproven that is only for want of WAL to compare.
	ErrGone = errors.New("it no longer has the WAL")
)

// Lineage is what an upstream must continue. What is zero is unknown, and
// refuses nobody: all of it, for a proxy that has no log yet.
type Lineage struct {
	SystemID  uint64
	History   wal.History
	Confirmed wal.LSN
	ballot.Standing
	// LastHost is the host that the log last streamed from.
	LastHost string
}

// Report is what a proxy says of itself in SHOW FENCE.
type Report struct {
	Lineage
	// Instance tells one proxy under two names from two proxies.
	Instance string
	// Name is its application_name upstream, and Slot its slot there.
	Name, Slot                string
	Oldest, Vouched, Received wal.LSN
	// KnowsBallots is false for a release that has none. Its ballots read as zero.
	KnowsBallots bool
}

// IsHeir reports that a handover's ballot entitles a candidate to the log,
// whatever its timeline's number.
func (l Lineage) IsHeir(c Candidate) bool {
	switch {
	case !l.Honours(c.Claim()):
		return false
	case l.Awaits():
		return true
	// The proxy missed that handover, so the ballot may be older than what has happened since.
	case c.History.Timeline <= l.FencedTimeline:
		return false
	case l.History.Timeline == 0, c.History.Continues(l.History):
		return true
	}
	return l.mayLeaveTimeline() && !l.History.Continues(c.History)
}

// mayLeaveTimeline reports that the log's timeline is known to be older than any
// ballot that the proxy honours. One that was reached with no ballot could be newer.
func (l Lineage) mayLeaveTimeline() bool { return l.Awaits() || l.Followed != 0 || l.Learning }

// Judge returns why the log cannot follow a candidate, or nil. It goes by what
// the candidate says; Prove compares the WAL. Among several hosts a standby is
// refused: it may be one that this proxy feeds.
func (l Lineage) Judge(c Candidate, severalHosts bool) error {
	timeline := c.History.Timeline
	switch {
	case l.SystemID != 0 && c.SystemID != l.SystemID:
		return fmt.Errorf("%s %w: its system identifier is %d, and this data_dir holds WAL of %d",
			c.Host, ErrOtherCluster, c.SystemID, l.SystemID)
	case severalHosts && c.InRecovery:
		return fmt.Errorf("%s is in recovery", c.Host)
	case l.History.Timeline == 0, l.IsHeir(c):
		return nil
	case l.Awaits() && !l.Fenced() && !c.Relays:
		return fmt.Errorf("%s was deposed by the handover with ballot %s", c.Host, l.Promise)
	case l.isDeposedTwin(c):
		return fmt.Errorf("%s was deposed by the handover with ballot %s", c.Host, l.Followed)
	case timeline < l.NewestTimeline:
		return fmt.Errorf("%s is on timeline %d and was deposed by timeline %d", c.Host, timeline, l.NewestTimeline)
	case !c.History.Continues(l.History):
		return l.errOtherBranch(c)
	case timeline == l.History.Timeline && c.Flushed < l.Confirmed:
		return l.errBehind(c)
	}
	return nil
}

// IsAtFork reports that none of the log's own timeline is confirmed. Its confirmed
// WAL then cannot tell twins apart: two promotions at one position, with one history file.
func (l Lineage) IsAtFork() bool {
	return len(l.History.Forks) > 0 && l.Confirmed <= l.History.Begins()
}

// isDeposedTwin reports the heir of an earlier handover whose history only seems to be the log's.
// Once the WAL can be compared, a later timeline with an old ballot is a standby that was promoted by hand.
func (l Lineage) isDeposedTwin(c Candidate) bool {
	return l.outranks(c) && (l.IsAtFork() || c.History.Timeline == l.History.Timeline)
}

// outranks reports a candidate that shows the ballot of an earlier handover than the log's.
func (l Lineage) outranks(c Candidate) bool { return c.Claim() != 0 && c.Claim() < l.Followed }

func (l Lineage) errOtherBranch(c Candidate) error {
	return fmt.Errorf("%s is on a timeline %d %w %d",
		c.Host, c.History.Timeline, ErrOtherBranch, l.History.Timeline)
}

func (l Lineage) errBehind(c Candidate) error {
	return fmt.Errorf("%s %w: it has WAL up to %s, and %s is confirmed here",
		c.Host, ErrBehind, c.Flushed, l.Confirmed)
}

// Supersedes reports that a candidate which Judge allows is a promotion that the
// proxy has not yet noted. Nothing else ends a fence, or a connection that works.
func (l Lineage) Supersedes(c Candidate) bool {
	isNewer := c.History.Timeline > l.NewestTimeline
	switch {
	case l.History.Timeline == 0:
		return false
	case l.IsHeir(c):
		return l.Fenced() || c.Claim() > l.Promise || isNewer
	case l.Awaits() && !c.Relays:
		return false
	}
	return isNewer
}

// Note returns the proxy's standing once it has seen a candidate that Judge and Prove allow.
func (l Lineage) Note(c Candidate) ballot.Standing {
	standing := l.Standing
	if l.IsHeir(c) {
		standing.SawHeir(c.Claim(), c.History.Timeline)
		standing.LosslessSince = c.losslessSince()
	} else {
		standing.SawTimeline(c.History.Timeline)
	}
	return standing
}

// Best returns the index of the candidate to try first, among some that Judge allows.
func (l Lineage) Best(candidates []Candidate) int {
	best := 0
	for i, c := range candidates {
		if l.prefers(c, candidates[best]) {
			best = i
		}
	}
	return best
}

func (l Lineage) prefers(a, b Candidate) bool {
	switch {
	case a.FailedProof != b.FailedProof:
		return b.FailedProof
	// A server's successor comes first even with no ballot, as after a promotion by hand.
	case descends(a, b), descends(b, a):
		return descends(a, b)
	case l.rank(a) != l.rank(b):
		return l.rank(a) > l.rank(b)
	case a.History.Timeline != b.History.Timeline:
		return a.History.Timeline > b.History.Timeline
	}
	return a.Host.String() == l.LastHost
}

func descends(child, parent Candidate) bool {
	return child.History.Timeline != parent.History.Timeline && child.History.Continues(parent.History)
}

func (l Lineage) rank(c Candidate) ballot.Ballot {
	if l.IsHeir(c) {
		return c.Claim()
	}
	return 0
}
