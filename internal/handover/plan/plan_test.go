package plan

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/ballot"
	"github.com/walproxy/walproxy/internal/lineage"
	"github.com/walproxy/walproxy/internal/wal"
)

// In these tests WAL is text, one byte a position. A "." is part of a record that never ends,
// and a "_" is no longer kept.

var (
	first   = wal.History{Timeline: 1}
	second  = wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 3}}}
	sibling = wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 2}}}
)

// layout has two positions to a segment.
var layout = wal.Layout{SegmentSize: 2, PageSize: 2}

func digestOf(text string) lineage.Digest {
	return func(_ context.Context, r wal.Range) (string, error) {
		if strings.Contains(text[r.From:r.To], "_") {
			return "", nil
		}
		return text[r.From:r.To], nil
	}
}

// held takes WAL as "confirmed|recovered|early".
func held(history wal.History, text string) *Proxy {
	parts := append(strings.Split(text, "|"), "", "")
	all := strings.Join(parts, "")
	p := &Proxy{Host: text}
	p.History = history
	p.Oldest = wal.LSN(strings.Count(all, "_"))
	p.Confirmed = wal.LSN(len(parts[0]))
	p.Vouched = wal.LSN(len(parts[0] + parts[1]))
	p.Received = wal.LSN(len(all))
	p.HasRecord = func(_ context.Context, r wal.Range) (bool, error) {
		return strings.Trim(all[r.From:r.To], ".") != "", nil
	}
	witness := func(_ context.Context, before wal.LSN) (wal.Range, error) {
		end := wal.LSN(len(strings.TrimRight(all[:before], "._")))
		return wal.Range{From: max(end, 1) - 1, To: end}, nil
	}
	p.WAL = lineage.WAL{Layout: layout, Digest: digestOf(all), Witness: witness}
	return p
}

func one(texts ...string) (all []*Proxy) {
	for _, text := range texts {
		all = append(all, held(first, text))
	}
	return all
}

// followedUnder makes a proxy one that reached its timeline under a ballot.
func followedUnder(b ballot.Ballot, p *Proxy) *Proxy {
	p.KnowsBallots = true
	p.Entered(p.History.Timeline, b)
	return p
}

func heirWith(history wal.History, text string) Heir {
	return Heir{
		Layout: layout, History: history, Digest: digestOf(text), TakesBallot: true,
		Flushed: wal.LSN(len(text)), Replayed: wal.LSN(len(strings.TrimRight(text, "."))),
	}
}

func TestSource(t *testing.T) {
	for _, c := range []struct {
		name    string
		heir    Heir
		proxies []*Proxy
		want    string // the source's WAL, or part of the error
		refused bool
	}{
		{"the furthest", heirWith(first, "a"), one("ab", "ab||cd", "abc"), "ab||cd", false},
		{"the first of equals", heirWith(first, "a"), one("ab|c", "abc"), "ab|c", false},
		{"nothing lacking", heirWith(first, "abcd"), one("ab", "ab||cd"), "", false},
		{"a longer tail of an earlier life", heirWith(first, "a"), one("ab||XYZ", "abc"), "abc", false},
		{"a recovered tail that another disproves", heirWith(first, "a"), one("ab|XYZ", "abc"), "abc", false},
		{"a longer tail against a recovered one", heirWith(first, "a"), one("ab||XYZ", "ab|c"), "ab|c", false},
		{"two recovered tails", heirWith(first, "a"), one("ab|XYZ", "ab|c"), "no proxy holds all", true},
		{"a recovered tail that the standby disproves", heirWith(first, "abc"), one("ab|XYZ"), "", false},
		{"the standby disproves one of two", heirWith(first, "abc"), one("ab|XYZ", "ab|cd"), "ab|cd", false},
		{
			"a standby that was given a lost tail", heirWith(first, "abXYZ"), one("ab|XYZ", "abc"),
			"must be rebuilt", true,
		},

		{"a newer timeline", heirWith(first, "a"), append(one("abc||XY"), held(second, "abcd")), "abcd", false},
		{
			"commits that a newer timeline dropped", heirWith(first, "a"), append(one("abcX"), held(second, "abcd")),
			"no proxy holds all", true,
		},
		{
			"two branches", heirWith(first, "a"), []*Proxy{held(second, "abcd"), held(sibling, "abX")},
			"no proxy holds all", true,
		},
		{
			"a standby past the fork", heirWith(first, "abcX"), []*Proxy{held(second, "abcd")},
			"forked from that", true,
		},
		{"half a record past the fork", heirWith(first, "abc.."), []*Proxy{held(second, "abcd")}, "abcd", false},
		{"a standby on a newer timeline", heirWith(second, "abcd"), one("ab", "abc..", "abc||XY"), "", false},
		{
			"commits that the standby's timeline dropped", heirWith(second, "abcd"), one("abc|X"),
			"it left timeline 1", true,
		},
		{
			"a standby on another branch", heirWith(sibling, "abX"), []*Proxy{held(second, "abcd")},
			"different branches", true,
		},
		{
			"a standby of a twin, and a proxy whose mark is at the fork", heirWith(second, "abcX"),
			[]*Proxy{held(second, "abc|de")}, "must be rebuilt", true,
		},
		{
			"the branch of the higher ballot", heirWith(first, "a"),
			[]*Proxy{followedUnder(10, held(second, "abcdef")), followedUnder(20, held(sibling, "abX"))}, "abX", false,
		},
		{
			"a new log that has yet to reach its fork", heirWith(first, "a"),
			[]*Proxy{followedUnder(0, held(first, "abc")), followedUnder(20, held(second, "a"))}, "abc", false,
		},
		{
			"an empty log, and a standby that may be a twin's", heirWith(second, "abcX"),
			[]*Proxy{followedUnder(20, held(second, "____")), followedUnder(20, held(second, "abc"))},
			"no WAL by", true,
		},
		{
			"an empty log beside one that can be compared", heirWith(second, "abcd"),
			[]*Proxy{followedUnder(20, held(second, "____")), followedUnder(20, held(second, "abcd"))}, "", false,
		},
		{
			"a minority's WAL from before a handover", heirWith(second, "abcd"),
			[]*Proxy{followedUnder(0, held(first, "abcXYZ")), followedUnder(20, held(second, "abcde"))}, "abcde", false,
		},
	} {
		plan, err := Make(t.Context(), c.heir, c.proxies, Need{total: len(c.proxies)})
		switch {
		case err != nil, (plan.Risk != nil) != c.refused:
			t.Errorf("%s: got %v, at the risk of %v", c.name, err, plan.Risk)
		case c.refused && !strings.Contains(plan.Risk.Error(), c.want):
			t.Errorf("%s: the risk is %v, want %q", c.name, plan.Risk, c.want)
		case !c.refused && hostOf(plan.Source) != c.want:
			t.Errorf("%s: the source is %q, want %q", c.name, hostOf(plan.Source), c.want)
		}
	}
}

func hostOf(p *Proxy) string {
	if p == nil {
		return ""
	}
	return p.Host
}

func TestTheFeederHasTheHeirsNextByte(t *testing.T) {
	for _, c := range []struct {
		heir    string
		proxies []*Proxy
		feeder  string
		gap     bool
	}{
		{"a", one("____efg", "abcde"), "abcde", false},
		{"abcde", one("____efg", "abcde"), "____efg", false},
		{"a", one("______g", "__cdef", "abcd"), "abcd", false},
		{"a", one("______g", "abc"), "abc", true},
	} {
		plan, err := Make(t.Context(), heirWith(first, c.heir), c.proxies, Need{total: len(c.proxies)})
		if err != nil || plan.Source != c.proxies[0] || hostOf(plan.Feeder) != c.feeder || plan.Gap != c.gap {
			t.Errorf("an heir at %q is fed by %q, with gap %t: %v", c.heir, hostOf(plan.Feeder), plan.Gap, err)
		}
	}
}

func TestAProxyInConflictIsLeftOutWhileEnoughRemain(t *testing.T) {
	proxies := []*Proxy{held(first, "abcXYZ"), held(second, "abcd"), held(second, "abcde")}
	plan, err := Make(t.Context(), heirWith(second, "abcd"), proxies, Need{total: 2})
	if err != nil || plan.Risk != nil || !slices.Equal(plan.Counted, proxies[1:]) || plan.Source != proxies[2] {
		t.Errorf("got %+v, %v", plan, err)
	}
}

func TestAFailedDigestIsNoVerdict(t *testing.T) {
	broken := held(first, "ab|XYZ")
	failure := errors.New("gone")
	broken.WAL.Digest = func(context.Context, wal.Range) (string, error) { return "", failure }
	for _, standby := range []string{"", "abc"} {
		_, err := Make(t.Context(), heirWith(first, standby), append(one("ab|c"), broken), Need{total: 2})
		if !errors.Is(err, failure) {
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
		heir := heirWith(first, c.standby)
		heir.Replayed = c.replayed
		if got, err := heir.Unreplayed(t.Context(), held(first, c.proxy)); got != c.want || err != nil {
			t.Errorf("%+v: got %t, %v", c, got, err)
		}
	}
}

func TestRecheck(t *testing.T) {
	p := followedUnder(0, held(first, "abc"))
	p.Fence(1, 20)
	if err := p.Recheck(p.Report, 20); err != nil {
		t.Fatalf("with nothing changed: %v", err)
	}
	for name, change := range map[string]func(*lineage.Report){
		"a new disk":       func(r *lineage.Report) { r.Standing = ballot.Standing{Learning: true} },
		"a resume":         func(r *lineage.Report) { r.Resume() },
		"a later handover": func(r *lineage.Report) { r.Fence(1, 30) },
		"a plain fence":    func(r *lineage.Report) { r.Fence(1, 0) },
		"more WAL":         func(r *lineage.Report) { r.Received++ },
	} {
		now := p.Report
		change(&now)
		if p.Recheck(now, 20) == nil {
			t.Errorf("after %s the proxy still counts", name)
		}
	}
}
