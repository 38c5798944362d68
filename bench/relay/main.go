// Command relay measures walproxy beside PostgreSQL's own replication, in one
// run, and prints the tables of docs/performance.md.
//
// The sides of each comparison take turns, round after round, so that they meet
// the same noise. A figure is the median of the rounds.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var (
	rounds  = flag.Int("rounds", 3, "turns that each side takes")
	seconds = flag.Int("seconds", 2, "length of one measured turn")
	svg     = flag.String("chart", "", "draw the commit and fan-out figures into this SVG `file`")
)

type section struct {
	name string
	run  func(*chart) bool
}

var sections = []section{
	{"commit", commitLatency}, {"fanout", fanOut}, {"scale", scale}, {"directio", directIO},
}

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: relay [flags] [commit] [fanout] [scale] [directio]")
		flag.PrintDefaults()
	}
	flag.Parse()
	for _, name := range flag.Args() {
		if !slices.ContainsFunc(sections, func(s section) bool { return s.name == name }) {
			flag.Usage()
			os.Exit(2)
		}
	}
	var drawing chart
	for _, s := range sections {
		if (flag.NArg() == 0 || slices.Contains(flag.Args(), s.name)) && !s.run(&drawing) {
			os.Exit(1)
		}
	}
	if *svg != "" {
		if err := os.WriteFile(*svg, drawing.svg(), 0o644); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

// samples are one figure's values, a round each.
type samples []float64

func (s samples) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// spread is the range of the rounds, as a share of their median.
func (s samples) spread() string {
	return fmt.Sprintf("%.0f%%", 100*(slices.Max(s)-slices.Min(s))/s.median())
}

func heading(title string, columns ...string) {
	fmt.Printf("\n%s\n\n| %s |\n|%s\n", title, strings.Join(columns, " | "), strings.Repeat("-|", len(columns)))
}

func row(format string, args ...any) { fmt.Printf("| "+format+" |\n", args...) }

var names int

// unique names a process, since a Bed keeps each one's log.
func unique(prefix string) string {
	names++
	return fmt.Sprint(prefix, names)
}

// receivers starts pg_receivewal clients that write without flushing, and returns a function that ends them.
func receivers(bed *testbed.Bed, from testbed.Endpoint, count int) (stop func()) {
	var all []*testbed.Receiver
	for range count {
		all = append(all, bed.ReceiveWAL(unique("client"), from, testbed.Args("--no-sync")))
	}
	return func() {
		for _, receiver := range all {
			receiver.Kill()
			bed.Must(os.RemoveAll(receiver.Dir))
		}
	}
}

// waitForClients waits until a server's pg_receivewal clients have written all that the primary has flushed.
func waitForClients(server, primary *testbed.Postgres, count int) {
	server.WaitFor(fmt.Sprintf("select count(*) = %d from pg_stat_replication where application_name like 'client%%' and write_lsn >= '%s'",
		count, primary.Barrier()))
}

// waitForProxyClients is waitForClients for a proxy.
func waitForProxyClients(proxy *testbed.Proxy, primary *testbed.Postgres, count int) {
	goal := primary.Barrier()
	proxy.WaitFor("delivery to every client", func(s testbed.Status) bool {
		return len(s.Clients) == count && !slices.ContainsFunc(s.Clients, func(c testbed.ClientStatus) bool { return c.Write.LSN < goal })
	})
}
