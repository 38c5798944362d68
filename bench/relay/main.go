// Command relay measures walproxy beside PostgreSQL's own replication, in one
// run, and prints the tables of docs/performance.md.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/walproxy/walproxy/internal/testing/benchkit"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var (
	rounds  = benchkit.Rounds(3)
	seconds = benchkit.Seconds(2)
	svg     = flag.String("chart", "", "draw the commit and fan-out figures into this SVG `file`")
)

func main() {
	wanted := benchkit.Parse("commit", "group", "fanout", "scale", "directio")
	var drawing chart
	if wanted("commit") {
		commitLatency(&drawing)
	}
	if wanted("group") {
		groups()
	}
	if wanted("fanout") {
		benchkit.Run(func(bed *testbed.Bed) { fanOut(bed, &drawing) })
	}
	if wanted("scale") {
		benchkit.Run(scale)
	}
	if wanted("directio") {
		benchkit.Run(directIO)
	}
	if *svg != "" {
		if err := os.WriteFile(*svg, drawing.svg(), 0o644); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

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
	server.WaitFor(fmt.Sprintf(`select count(*) = %d from pg_stat_replication
		where application_name like 'client%%' and write_lsn >= '%s'`, count, primary.Barrier()))
}

// waitForProxyClients is waitForClients for a proxy.
func waitForProxyClients(proxy *testbed.Proxy, primary *testbed.Postgres, count int) {
	goal := primary.Barrier()
	lags := func(c testbed.ClientStatus) bool { return c.Write.LSN < goal }
	proxy.WaitFor("delivery to every client", func(s testbed.Status) bool {
		return len(s.Clients) == count && !slices.ContainsFunc(s.Clients, lags)
	})
}
