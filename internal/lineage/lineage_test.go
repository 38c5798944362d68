package lineage

import (
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

func descendant(parent wal.History, timeline uint32, at wal.LSN) wal.History {
	return wal.History{
		Timeline: timeline,
		Forks:    append(slices.Clip(parent.Forks), wal.Fork{Timeline: parent.Timeline, At: at}),
	}
}

func primaryAt(history wal.History, flushed wal.LSN) Candidate {
	return Candidate{Identity: pgclient.Identity{SystemID: 7, History: history, Flushed: flushed}}
}

func TestJudgeUpstream(t *testing.T) {
	first := wal.History{Timeline: 1}
	second := descendant(first, 2, 100)
	ours := Lineage{SystemID: 7, History: second, Standing: ballot.Standing{NewestTimeline: 2}, Confirmed: 200}
	sawThird := ours
	sawThird.NewestTimeline = 3
	stranger := primaryAt(second, 200)
	standby := primaryAt(second, 200)
	stranger.SystemID = 8
	standby.InRecovery = true

	for _, c := range []struct {
		name    string
		lineage Lineage
		host    Candidate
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
		{
			"a namesake's child", ours, primaryAt(descendant(descendant(first, 2, 108), 3, 300), 900), true,
			"lacks this proxy's timeline 2",
		},
		{"another cluster", ours, stranger, false, "another cluster"},
		{"a standby alone", ours, standby, false, ""},
		{"a standby among several", ours, standby, true, "in recovery"},
		{"any history, if only the cluster is known", Lineage{SystemID: 7}, primaryAt(first, 1), true, ""},
		{"any cluster for a new proxy", Lineage{}, stranger, true, ""},
		{"a standby among several for a new proxy", Lineage{}, standby, true, "in recovery"},
	} {
		err := c.lineage.Judge(c.host, c.several)
		if (err == nil) != (c.refusal == "") || (err != nil && !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.refusal)
		}
	}
}

func TestBestUpstreamIsTheFirstOnTheNewestTimeline(t *testing.T) {
	first := wal.History{Timeline: 1}
	second := descendant(first, 2, 100)
	candidates := []Candidate{
		primaryAt(first, 900), primaryAt(second, 101), primaryAt(second, 102), primaryAt(first, 901),
	}
	if got := (Lineage{LastHost: "db9:5432"}).Best(candidates); got != 1 {
		t.Errorf("chose %+v", got)
	}
}
