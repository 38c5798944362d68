package test

import (
	"slices"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// A pair is one session with the proxy and one with its primary, which sets the standard.
type pair struct {
	bed             *testbed.Bed
	proxied, direct *testbed.Client
}

func connectPair(bed *testbed.Bed, proxy *testbed.Proxy, primary *testbed.Postgres) pair {
	bed.Helper()
	return pair{bed, bed.Connect(proxy), bed.Connect(primary)}
}

// agree requires the same messages from both, in answer to any exchange.
func (p pair) agree(what string, exchange func(*testbed.Client) testbed.Reply) (got, want testbed.Reply) {
	p.bed.Helper()
	got, want = exchange(p.proxied), exchange(p.direct)
	requireSameShape(p.bed, what, got, want)
	return got, want
}

// agreeOnShape leaves out the values in rows, for those that hold positions.
func (p pair) agreeOnShape(command string) (got, want testbed.Reply) {
	p.bed.Helper()
	return p.agree(command, func(c *testbed.Client) testbed.Reply { return c.Ask("%s", command) })
}

func (p pair) agreeOn(commands ...string) {
	p.bed.Helper()
	for _, command := range commands {
		if got, want := p.agreeOnShape(command); !slices.Equal(got.Row, want.Row) {
			p.bed.Errorf("%s: got %q, want %q", command, got.Row, want.Row)
		}
	}
}
