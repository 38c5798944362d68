package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

func table(rows ...[]any) {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, "\t", cell)
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // there is nowhere else to report a broken standard output
}

func printPgbench(report string) {
	for line := range strings.Lines(report + "\n") {
		if strings.HasPrefix(line, "tps") || strings.HasPrefix(line, "latency average") ||
			strings.Contains(line, "processed") {
			fmt.Print("   ", line)
		}
	}
}

func printPositions(s testbed.Status) {
	step("Positions, from the proxy's /status")
	table(
		[]any{"received", s.Received, "held by the proxy, early bytes included"},
		[]any{"durable", s.Durable, "flushed to the proxy's disk"},
		[]any{"confirmed", s.Confirmed, "flushed by the primary, so safe to replay"},
		[]any{"acknowledged", s.Acknowledged, "reported to the primary"},
	)
	fmt.Println()
	clients := [][]any{{"client", "sent", "flushed", "replayed", "from memory", "from disk"}}
	for _, c := range s.Clients {
		clients = append(clients, []any{
			c.Name, c.Sent, c.Flush, c.Replay, megabytes(c.MemoryBytes), megabytes(c.DiskBytes),
		})
	}
	table(clients...)
}

func printEarlyShare(before, after testbed.Status) {
	early := after.EarlyBytes - before.EarlyBytes
	all := after.ConfirmedBytes - before.ConfirmedBytes
	fmt.Printf("\n   %.0f%% of pgbench's %s of WAL arrived early, ahead of the primary's walsender\n",
		100*float64(early)/float64(all), megabytes(all))
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/(1<<20)) }

func (c *cluster) printHowToConnect() {
	step("Still running")
	psql := func(conninfo string) string {
		return fmt.Sprintf("%s '%s'", filepath.Join(c.bed.Tool("postgresql"), "psql"), conninfo)
	}
	rows := [][]any{{"primary", psql(c.primary.SuperuserConninfo())}}
	for _, standby := range c.standbys {
		rows = append(rows, []any{standby.Name, psql(standby.SuperuserConninfo())})
	}
	table(append(rows,
		[]any{"proxy", psql(testbed.Conninfo(c.proxy, "replication=true")) + " -c IDENTIFY_SYSTEM"},
		[]any{"status", "curl http://" + c.proxy.Admin.Addr() + "/status"},
		[]any{"configs and logs", c.bed.Dir},
		[]any{"stop and remove", "sh " + c.bed.StopScript()},
	)...)
}
