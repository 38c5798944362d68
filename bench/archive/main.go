// Command archive measures a proxy with an S3 archive beside one without, and
// prints the tables of docs/archive.md. The sides take turns, so that they meet
// the same noise, and a figure is the median of the rounds.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

var rounds = flag.Int("rounds", 5, "turns that each side takes")

func main() {
	sections := map[string]func(*testbed.Bed){"catchup": catchUp, "commit": commitLatency}
	flag.Parse()
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"catchup", "commit"}
	}
	for _, name := range names {
		if sections[name] == nil {
			fmt.Fprintln(os.Stderr, "usage: archive [-rounds N] [catchup] [commit]")
			os.Exit(2)
		}
		if !testbed.Run(sections[name]) {
			os.Exit(1)
		}
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
