// Command prefetch measures replay with and without `walproxy prefetch`, in one
// run, and prints the tables of docs/performance.md.
//
// The sides take turns on one standby.
package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const rows, updates = 1_500_000, 40_000

var (
	rounds  = benchkit.Rounds(3)
	seconds = benchkit.Seconds(2)
)

// side is one way to run the standby.
type side struct {
	name                      string
	builtIn, prefetch, cached bool
}

var sides = []side{
	{name: "cold, no prefetch"},
	{name: "cold, `recovery_prefetch`", builtIn: true},
	{name: "cold, `walproxy prefetch`", prefetch: true},
	{name: "cached, no prefetch", cached: true},
	{name: "cached, `walproxy prefetch`", cached: true, prefetch: true},
}

// pair is a primary and a standby with a table far larger than shared_buffers.
type pair struct {
	*testbed.Bed
	primary, standby *testbed.Postgres
	prefetch         *testbed.Daemon
}

func main() {
	wanted := benchkit.Parse("backlog", "apply")
	benchkit.Run(func(bed *testbed.Bed) {
		p := newPair(bed)
		if wanted("backlog") {
			p.compare(fmt.Sprintf("Replay of %d random updates", updates), "seconds", "%.2f", p.replayBacklog)
		}
		if wanted("apply") {
			p.primary.MakeSynchronous("standby")
			p.compare("remote_apply commits of 10 random updates, 16 clients", "TPS", "%.0f", p.commit)
		}
	})
}

func newPair(bed *testbed.Bed) pair {
	p := pair{Bed: bed}
	p.primary = bed.Primary("primary", testbed.SetAll(testbed.Settings{
		"full_page_writes": "off",
		"max_wal_size":     "4GB",
		"wal_keep_size":    "256MB",
		"shared_buffers":   "600MB",
	}))
	p.primary.SQL(fmt.Sprintf(`create table big with (fillfactor = 50) as
		select id, 0 n, repeat('x', 100) pad from generate_series(1, %d) id;
		create index on big (id)`, rows))
	p.primary.SQL("vacuum (freeze, analyze) big")
	p.standby = bed.StandbyOnRealDisk("standby", p.primary, testbed.Set("shared_buffers", "32MB"))
	p.prefetch = bed.Daemon("prefetch", "prefetch", testbed.Stopped(),
		testbed.Set("pgdata", p.standby.DataDir), testbed.Set("conninfo", p.standby.SuperuserConninfo()))
	return p
}

// turn is one measurement, and what the prefetcher and its connection spent on it.
type turn struct {
	figure, cpuShare float64
	memory           int64
}

func (p pair) compare(title, unit, format string, measure func(side) turn) {
	turns := map[side][]turn{}
	for range *rounds {
		for _, s := range sides {
			if p.Version() > 14 {
				p.standby.Set("recovery_prefetch", s.builtIn)
			} else if s.builtIn {
				continue
			}
			p.standby.CatchUp(p.primary)
			turns[s] = append(turns[s], measure(s))
		}
	}
	benchkit.Heading(fmt.Sprintf("%s, PostgreSQL %d", title, p.Version()),
		"standby", unit, "range", "prefetcher's CPU, of one core", "its memory")
	for _, s := range sides {
		var figures benchkit.Samples
		for _, t := range turns[s] {
			figures.Add(t.figure)
		}
		if len(figures) == 0 {
			continue
		}
		median := turns[s][slices.Index(figures, figures.Median())]
		cost := "|"
		if s.prefetch {
			cost = fmt.Sprintf("%.1f%% | %d MB", 100*median.cpuShare, median.memory>>20)
		}
		benchkit.Row("%s | "+format+" | "+format+"–"+format+" | %s",
			s.name, median.figure, slices.Min(figures), slices.Max(figures), cost)
	}
}

// timed readies the cache, and times work. The prefetcher gets no head start.
func (p pair) timed(s side, work func()) (t turn) {
	if s.cached {
		p.Warm(p.standby.DataDir)
	} else {
		p.Evict(p.standby.DataDir)
	}
	began := time.Now()
	if s.prefetch {
		p.prefetch.Launch()
	}
	work()
	t.figure = time.Since(began).Seconds()
	if s.prefetch {
		pid := p.standby.SQL("select pid from pg_stat_activity where application_name = 'walproxy prefetch'")
		backend, err := strconv.Atoi(pid)
		p.Must(err)
		t.cpuShare = testbed.CPUTime(p.prefetch.PID(), backend).Seconds() / t.figure
		t.memory = p.prefetch.PeakMemory()
		p.prefetch.Stop()
	}
	return t
}

func (p pair) replayBacklog(s side) turn {
	p.standby.Set("recovery_min_apply_delay", "1h")
	p.primary.SQL(testbed.Insert)
	p.primary.SQL(fmt.Sprintf(`do $$ declare k int; begin for i in 1..%d loop
		k := 1 + random() * %d; update big set n = n + 1 where id = k; end loop; end $$`, updates, rows-1))
	goal := p.primary.Barrier()
	p.standby.WaitFor(fmt.Sprintf("select pg_last_wal_receive_lsn() >= '%s'", goal))
	return p.timed(s, func() {
		p.standby.Set("recovery_min_apply_delay", 0)
		p.standby.SQL(fmt.Sprintf(`do $$ begin
			while pg_last_wal_replay_lsn() < '%s' loop perform pg_sleep(0.002); end loop; end $$`, goal))
	})
}

func (p pair) commit(s side) turn {
	script := "set synchronous_commit = remote_apply;\n"
	var ids []string
	for i := range 10 { // each from its own part of the table, so that none can deadlock
		script += fmt.Sprintf("\\set k%d random(%d, %d)\n", i, i*rows/10+1, (i+1)*rows/10)
		ids = append(ids, fmt.Sprint(":k", i))
	}
	script += "update big set n = n + 1 where id in (" + strings.Join(ids, ", ") + ");\n"
	var tps float64
	t := p.timed(s, func() { tps = p.primary.Measure(script, 16, *seconds).TPS() })
	t.figure = tps
	return t
}
