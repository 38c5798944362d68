package proxy

import (
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

func descendant(parent wal.History, timeline uint32, at lsn) wal.History {
	return wal.History{Timeline: timeline, Forks: append(parent.Forks[:len(parent.Forks):len(parent.Forks)], wal.Fork{Timeline: parent.Timeline, At: at})}
}

func primaryAt(history wal.History, flushed lsn) candidate {
	return candidate{Identity: pgclient.Identity{SystemID: 7, History: history, Flushed: flushed}}
}

func TestJudgeUpstream(t *testing.T) {
	first := wal.History{Timeline: 1}
	second := descendant(first, 2, 100)
	ours := lineage{systemID: 7, history: second, newestTimeline: 2, confirmed: 200}
	sawThird := ours
	sawThird.newestTimeline = 3
	stranger, standby := primaryAt(second, 200), primaryAt(second, 200)
	stranger.SystemID, standby.inRecovery = 8, true

	for _, c := range []struct {
		name    string
		lineage lineage
		host    candidate
		several bool
		refusal string
	}{
		{"level", ours, primaryAt(second, 200), true, ""},
		{"behind", ours, primaryAt(second, 199), false, "is behind"},
		{"promoted below confirmed", ours, primaryAt(descendant(second, 3, 150), 160), true, ""},
		{"promoted twice", sawThird, primaryAt(descendant(descendant(second, 3, 300), 5, 400), 400), true, ""},
		{"an ancestor", ours, primaryAt(first, 900), false, "deposed by timeline 2"},
		{"deposed by one not yet followed", sawThird, primaryAt(second, 900), true, "deposed by timeline 3"},
		{"a sibling", ours, primaryAt(descendant(first, 3, 100), 900), true, "lacks this proxy's timeline 2"},
		{"a namesake", ours, primaryAt(descendant(first, 2, 108), 900), true, "lacks this proxy's timeline 2"},
		{"a namesake's child", ours, primaryAt(descendant(descendant(first, 2, 108), 3, 300), 900), true, "lacks this proxy's timeline 2"},
		{"another cluster", ours, stranger, false, "another cluster"},
		{"a standby alone", ours, standby, false, ""},
		{"a standby among several", ours, standby, true, "in recovery"},
		{"any cluster for a new proxy", lineage{}, stranger, true, ""},
		{"a standby among several for a new proxy", lineage{}, standby, true, "in recovery"},
	} {
		err := c.lineage.judge(c.host, c.several)
		if (err == nil) != (c.refusal == "") || (err != nil && !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.refusal)
		}
	}
}

func TestBestUpstreamIsTheFirstOnTheNewestTimeline(t *testing.T) {
	first := wal.History{Timeline: 1}
	second := descendant(first, 2, 100)
	if got := best([]candidate{primaryAt(first, 900), primaryAt(second, 101), primaryAt(second, 102), primaryAt(first, 901)}); got.Flushed != 101 {
		t.Errorf("chose %+v", got)
	}
}

func TestStartingPoint(t *testing.T) {
	id := primaryAt(descendant(wal.History{Timeline: 1}, 2, 100), 200).Identity
	for _, c := range []struct {
		slot, configured, want lsn
		timeline               uint32
	}{
		{0, 0, 200, 2}, {99, 0, 99, 1}, {100, 0, 100, 2}, {300, 0, 200, 2}, {0, 50, 50, 1}, {150, 50, 150, 2}, {150, 300, 150, 2},
	} {
		if timeline, at, err := startingPoint(id, c.slot, c.configured); timeline != c.timeline || at != c.want || err != nil {
			t.Errorf("%+v: got timeline %d at %d, %v", c, timeline, at, err)
		}
	}
	if _, _, err := startingPoint(id, 0, 201); err == nil {
		t.Error("a start beyond the upstream's WAL was accepted")
	}
}
