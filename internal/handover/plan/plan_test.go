package plan

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/wal"
)

// In these tests WAL is text, one byte a position. A "." is part of a record that never ends.

var (
	first   = wal.History{Timeline: 1}
	second  = wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 3}}}
	sibling = wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 2}}}
)

// held takes WAL as "confirmed|recovered|early".
func held(history wal.History, text string) *holding {
	parts := append(strings.Split(text, "|"), "", "")
	all := strings.Join(parts, "")
	return &holding{
		name: text, history: history,
		confirmed: wal.LSN(len(parts[0])), vouched: wal.LSN(len(parts[0] + parts[1])), received: wal.LSN(len(all)),
		digest: func(_ context.Context, from, to wal.LSN) (summary, error) {
			return summary{sha256: all[from:to], noRecords: strings.Trim(all[from:to], ".") == ""}, nil
		},
	}
}

func plannerFor(history wal.History, text string) planner {
	return planner{
		standby: standbyView{
			layout: wal.Layout{SegmentSize: 1 << 20, PageSize: 1 << 10}, history: history,
			flushed: wal.LSN(len(text)), replayed: wal.LSN(len(strings.TrimRight(text, "."))),
		},
		standbyDigest: func(_ context.Context, _ string, offset, size int64) (string, error) {
			return text[offset:][:size], nil
		},
		risk: func(reason error) error { return reason },
	}
}

func TestSource(t *testing.T) {
	one := func(texts ...string) (all []*holding) {
		for _, text := range texts {
			all = append(all, held(first, text))
		}
		return all
	}
	for _, c := range []struct {
		name    string
		planner planner
		proxies []*holding
		want    string // the source's WAL, or part of the error
		refused bool
	}{
		{"the furthest", plannerFor(first, "a"), one("ab", "ab||cd", "abc"), "ab||cd", false},
		{"the first of equals", plannerFor(first, "a"), one("ab|c", "abc"), "ab|c", false},
		{"nothing lacking", plannerFor(first, "abcd"), one("ab", "ab||cd"), "", false},
		{"a longer tail of an earlier life", plannerFor(first, "a"), one("ab||XYZ", "abc"), "abc", false},
		{"a recovered tail that another disproves", plannerFor(first, "a"), one("ab|XYZ", "abc"), "abc", false},
		{"a longer tail against a recovered one", plannerFor(first, "a"), one("ab||XYZ", "ab|c"), "ab|c", false},
		{"two recovered tails", plannerFor(first, "a"), one("ab|XYZ", "ab|c"), "no proxy holds all", true},
		{"a recovered tail that the standby disproves", plannerFor(first, "abc"), one("ab|XYZ"), "", false},
		{"the standby disproves one of two", plannerFor(first, "abc"), one("ab|XYZ", "ab|cd"), "ab|cd", false},
		{
			"a standby that was given a lost tail", plannerFor(first, "abXYZ"), one("ab|XYZ", "abc"),
			"must be rebuilt", true,
		},

		{"a newer timeline", plannerFor(first, "a"), append(one("abc||XY"), held(second, "abcd")), "abcd", false},
		{
			"commits that a newer timeline dropped", plannerFor(first, "a"), append(one("abcX"), held(second, "abcd")),
			"no proxy holds all", true,
		},
		{
			"two branches", plannerFor(first, "a"), []*holding{held(second, "abcd"), held(sibling, "abX")},
			"no proxy holds all", true,
		},
		{
			"a standby past the fork", plannerFor(first, "abcX"), []*holding{held(second, "abcd")},
			"forked from that", true,
		},
		{"half a record past the fork", plannerFor(first, "abc.."), []*holding{held(second, "abcd")}, "abcd", false},
		{"a standby on a newer timeline", plannerFor(second, "abcd"), one("ab", "abc..", "abc||XY"), "", false},
		{
			"commits that the standby's timeline dropped", plannerFor(second, "abcd"), one("abc|X"),
			"it left timeline 1", true,
		},
		{
			"a standby on another branch", plannerFor(sibling, "abX"), []*holding{held(second, "abcd")},
			"different branches", true,
		},
	} {
		source, err := c.planner.source(t.Context(), c.proxies)
		var got string
		if source != nil {
			got = source.name
		}
		if c.refused && (err == nil || !strings.Contains(err.Error(), c.want)) ||
			!c.refused && (err != nil || got != c.want) {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}

		var warned bool
		c.planner.risk = func(error) error { warned = true; return nil }
		if _, err := c.planner.source(t.Context(), c.proxies); err != nil || warned != c.refused {
			t.Errorf("%s, with data loss allowed: got %v, and warned is %t", c.name, err, warned)
		}
	}
}

func TestAFailedDigestIsNoVerdict(t *testing.T) {
	broken := held(first, "ab|XYZ")
	failure := errors.New("gone")
	broken.digest = func(context.Context, wal.LSN, wal.LSN) (summary, error) { return summary{}, failure }
	for _, standby := range []string{"", "abc"} {
		p := plannerFor(first, standby)
		p.risk = func(error) error { return nil }
		if _, err := p.source(t.Context(), []*holding{held(first, "ab|c"), broken}); !errors.Is(err, failure) {
			t.Errorf("with the standby at %q: got %v", standby, err)
		}
	}
}

func TestUnreplayed(t *testing.T) {
	for _, c := range []struct {
		standby, proxy string
		replayed       wal.LSN
		want           bool
	}{
		{"abc", "abc", 3, false}, {"abc", "ab|c", 2, true}, {"ab.", "ab.", 2, false}, {"ab.", "ab|XYZ", 2, false},
	} {
		p := plannerFor(first, c.standby)
		p.standby.replayed = c.replayed
		if got, err := p.unreplayed(t.Context(), held(first, c.proxy)); got != c.want || err != nil {
			t.Errorf("%+v: got %t, %v", c, got, err)
		}
	}
}
