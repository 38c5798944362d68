// Package ballot orders handovers, and says what one proxy has promised them.
// It does no I/O.
//
// Timeline numbers cannot order handovers, because two heirs may take the same
// one. So a handover picks a ballot above any that it finds, has the proxies
// promise it, and leaves it on the heir. A proxy then follows only a promoted
// server that shows that ballot or a higher one. Nobody is elected: ballots only fence.
package ballot

import (
	"fmt"
	"strconv"
	"time"
)

// Setting is where a server keeps its ballot. Any replication connection can SHOW it.
const Setting = "walproxy.ballot"

// Ballot names one handover. Zero is none.
//
// From the top, its bits are a round, 26 random bits that make it unique, and
// four for a note. That is zero in a promise, and an heir's gives its Streak.
type Ballot uint64

const (
	roundShift = 30
	// noteMask is also the note of a handover that may have lost commits. Any other is the Streak less one.
	noteMask = 15
)

// Above returns a new ballot that is higher than seen. Its round is also no less
// than the time in seconds, which orders it after ballots that nobody within
// reach has heard of. Safety does not rest on that clock.
func Above(seen Ballot, now time.Time, random uint32) Ballot {
	round := max(uint64(seen)>>roundShift+1, uint64(max(0, now.Unix())))
	unique := uint64(random) % (1 << roundShift) &^ noteMask
	return Ballot(round<<roundShift | unique)
}

// Lossy is the ballot as an heir shows it if it may lack commits. No note makes it higher.
func (b Ballot) Lossy() Ballot { return b | noteMask }

// WithStreak is the ballot of a lossless handover, as its heir shows it. A long streak is understated.
func (b Ballot) WithStreak(streak int) Ballot {
	return b&^noteMask | Ballot(min(max(streak, 1), noteMask)-1)
}

// Streak is how many promotions in a row, ending with this ballot's heir's, kept every commit that had a quorum.
func (b Ballot) Streak() int {
	if b == 0 || b == b.Lossy() {
		return 0
	}
	return int(b&noteMask) + 1
}

// Excuses reports that WAL which was left behind so many promotions ago never had a quorum.
func (b Ballot) Excuses(promotions int) bool { return b.Streak() >= max(1, promotions) }

func (b Ballot) String() string { return strconv.FormatUint(uint64(b), 10) }

// Parse reads what String wrote. Empty text is no ballot.
func Parse(text string) (Ballot, error) {
	if text == "" {
		return 0, nil
	}
	number, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a ballot", text)
	}
	return Ballot(number), nil
}
