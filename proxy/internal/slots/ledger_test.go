package slots

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/seeds"
	"github.com/walproxy/walproxy/internal/wal"
)

var ledgerSeeds = seeds.NewRunner("./proxy/internal/slots", 300, 30)

func spareNone(hold) bool { return false }

func needsOf(write dot) needs { return needs{Restart: wal.LSN(write.Serial)} }

// A change is one write or drop, with all the changes that its proxy knew of.
type change struct {
	name   string
	isDrop bool
	write  dot
	births []dot // of the slots that it applied to
	past   knowledge
}

type knowledge map[*change]bool

// holds says from the whole history what a ledger must say without it: a write
// stands until a later one replaces it, or any proxy drops the slot that it was about.
func (k knowledge) holds(name string) (holds []hold) {
	for c := range k {
		if c.isDrop || c.name != name {
			continue
		}
		for _, birth := range c.births {
			isEnded := false
			for other := range k {
				isEnded = isEnded || slices.Contains(other.births, birth) && (other.isDrop || other.past[c])
			}
			if !isEnded {
				holds = append(holds, hold{Birth: birth, Write: c.write, needs: needsOf(c.write)})
			}
		}
	}
	return tidy(holds)
}

// A copy of a ledger is in a proxy's memory, on its disk, or in a letter.
type ledgerCopy struct {
	ledger ledger
	knows  knowledge
}

func emptyCopy() ledgerCopy { return ledgerCopy{newLedger(), knowledge{}} }

func (c ledgerCopy) clone() ledgerCopy { return ledgerCopy{c.ledger.clone(), maps.Clone(c.knows)} }

type simulatedProxy struct {
	ledgerCopy
	last dot
}

type simulatedGroup struct {
	random  *rand.Rand
	proxies [3]simulatedProxy
	// old has every copy that was ever made, to be delivered late or restored from a backup.
	old    []ledgerCopy
	counts seeds.Tally
	trace  []string
}

var simulatedNames = []string{"a", "b"}

func (g *simulatedGroup) note(p *simulatedProxy, what string, details ...any) {
	g.counts[what]++
	g.trace = append(g.trace, fmt.Sprintln(p.last.Writer, what, details))
}

func (g *simulatedGroup) start(p *simulatedProxy, from ledgerCopy) {
	*p = simulatedProxy{ledgerCopy: from.clone(), last: dot{Writer: fmt.Sprintf("%08x", g.random.Uint32())}}
}

func (g *simulatedGroup) change(p *simulatedProxy, isDrop bool) {
	c := &change{name: simulatedNames[g.random.IntN(len(simulatedNames))], isDrop: isDrop, past: maps.Clone(p.knows)}
	for _, h := range p.knows.holds(c.name) {
		c.births = append(c.births, h.Birth)
	}
	p.knows[c] = true
	if isDrop {
		g.note(p, "drop", c.name)
		p.ledger.drop(c.name)
		return
	}
	p.last.Serial++
	c.write = p.last
	if c.births == nil {
		c.births = []dot{c.write}
	}
	g.note(p, "write", c.name, c.write)
	p.ledger.write(c.name, c.write, needsOf(c.write), spareNone)
}

func (g *simulatedGroup) deliver(p *simulatedProxy, letter ledgerCopy) {
	g.note(p, "merge", letter.ledger)
	p.ledger = merge(p.ledger, letter.ledger)
	maps.Copy(p.knows, letter.knows)
}

func (g *simulatedGroup) step() error {
	p := &g.proxies[g.random.IntN(len(g.proxies))]
	anyOld := func() ledgerCopy { return g.old[g.random.IntN(len(g.old))] }
	switch n := g.random.IntN(20); {
	case n < 7:
		g.change(p, false)
	case n < 9:
		g.change(p, true)
	case n < 15:
		g.deliver(p, g.proxies[g.random.IntN(len(g.proxies))].ledgerCopy)
	case n < 18:
		g.deliver(p, anyOld())
	case n < 19:
		g.note(p, "restart from an older disk")
		g.start(p, anyOld())
	default:
		g.note(p, "new disk")
		g.start(p, emptyCopy())
	}
	g.old = append(g.old, p.clone())
	for _, name := range simulatedNames {
		want := p.knows.holds(name)
		if got := p.ledger.Slots[name]; !slices.Equal(got, want) {
			return fmt.Errorf("slot %s has %v, want %v", name, got, want)
		}
		if len(want) > 1 && want[0].Birth != want[1].Birth {
			g.counts["one name made twice"]++
		}
	}
	a, b, c := anyOld().ledger, anyOld().ledger, p.ledger
	if !merge(merge(a, b), c).equal(merge(merge(c, merge(b, c)), a)) {
		return fmt.Errorf("the order matters in merging %v, %v and %v", a, b, c)
	}
	return p.ledger.check()
}

func runLedgerHistory(seed uint64, counts seeds.Tally) (trace []string, err error) {
	g := &simulatedGroup{random: rand.New(rand.NewPCG(seed, 0)), old: []ledgerCopy{emptyCopy()}, counts: counts}
	for i := range g.proxies {
		g.start(&g.proxies[i], emptyCopy())
	}
	for range 60 {
		if err := g.step(); err != nil {
			return g.trace, err
		}
	}
	return g.trace, nil
}

func TestLedgersAgreeWithTheirHistory(t *testing.T) {
	simulate := func(seed uint64, counts seeds.Tally) error {
		_, err := runLedgerHistory(seed, counts)
		return err
	}
	trace := func(seed uint64) []string {
		steps, _ := runLedgerHistory(seed, seeds.Tally{})
		return steps
	}
	mustHappen := []string{"drop", "new disk", "restart from an older disk", "one name made twice"}
	ledgerSeeds.Run(t, simulate, trace, mustHappen)
}

func TestALedgerForgetsOldWritersButNoSlot(t *testing.T) {
	l := newLedger()
	l.write("old", dot{"0000", 1}, needs{}, spareNone)
	first := l.clone()
	for i := range 2 * maxWriters {
		l.write("busy", dot{fmt.Sprintf("%04d", i+1), 1}, needs{}, spareNone)
	}
	l.forgetOldWriters()
	if len(l.Seen) != maxWriters+2 || l.check() != nil {
		t.Errorf("%d writers are left: %v", len(l.Seen), l.check())
	}
	if !merge(l, first).equal(l) {
		t.Error("an old copy has changed the ledger")
	}
}

func TestCombineKeepsTheMost(t *testing.T) {
	history := wal.History{Timeline: 2, Forks: []wal.Fork{{Timeline: 1, At: 500}}}
	const oldest = 100
	for name, c := range map[string]struct {
		of   []needs
		want needs
	}{
		"the oldest of each": {
			[]needs{{Restart: 200, Xmins: Xmins{Xmin: 9}}, {Restart: 300, Xmins: Xmins{Xmin: 7, CatalogXmin: 5}}, {}},
			needs{Restart: 200, Xmins: Xmins{Xmin: 7, CatalogXmin: 5}},
		},
		"beyond a fork":          {[]needs{{Restart: 700, Timeline: 1}}, needs{Restart: 500}},
		"on a later timeline":    {[]needs{{Restart: 700, Timeline: 3}}, needs{Restart: 700}},
		"one is out of reach":    {[]needs{{Restart: 50}, {Restart: 300}}, needs{Restart: 300}},
		"all are out of reach":   {[]needs{{Restart: 50}, {}}, needs{Restart: 50}},
		"one is invalidated":     {[]needs{{Invalidated: true}, {Restart: 300}}, needs{Restart: 300}},
		"all lost what they had": {[]needs{{Invalidated: true}}, needs{Invalidated: true}},
	} {
		var holds []hold
		for _, n := range c.of {
			holds = append(holds, hold{needs: n})
		}
		if got := combine(holds, history, oldest); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
