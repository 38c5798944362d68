package lineage

import (
	"testing"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

func TestALogThatWasSetAsideKeepsItsPromises(t *testing.T) {
	history := func(timeline uint32, at wal.LSN) wal.History {
		return wal.History{Timeline: timeline, Forks: []wal.Fork{{Timeline: 1, At: at}}}
	}
	settled := ballot.Standing{NewestTimeline: 3, Promise: 128, Spent: 128, Followed: 128}
	open := ballot.Standing{NewestTimeline: 3, Promise: 256, Spent: 128, Followed: 128}
	for name, c := range map[string]struct {
		standing  ballot.Standing
		history   wal.History
		shows     ballot.Ballot
		isDeposed bool
		followed  ballot.Ballot
	}{
		"its own primary, now behind":  {settled, history(3, 10), 128, false, 128},
		"another branch":               {settled, history(4, 5), 0, false, 0},
		"an older timeline":            {settled, history(2, 5), 0, true, 0},
		"an earlier heir":              {settled, history(3, 10), 64, true, 0},
		"the promised heir":            {open, history(2, 5), 256, false, 0},
		"a rival of the promised heir": {open, history(4, 5), 0, true, 0},
	} {
		former := Lineage{SystemID: 7, History: history(3, 10), Confirmed: 100, Standing: c.standing}
		host := Candidate{Identity: pgclient.Identity{SystemID: 7, History: c.history, Flushed: 50}, Ballot: c.shows}
		if err := former.Deposes(host); (err != nil) != c.isDeposed {
			t.Errorf("%s: got %v", name, err)
		}
		want := c.standing
		want.Followed = c.followed
		if got := former.Bequest(host); got != want {
			t.Errorf("%s: the new log starts with %+v, want %+v", name, got, want)
		}
	}
}
