// Package benchkit is what the programs in bench/ share: their command line, their statistics and their tables.
//
// The sides of a comparison take turns, round after round, so that they meet the same noise. A figure is the median
// of the rounds.
package benchkit

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// Rounds declares the -rounds flag.
func Rounds(byDefault int) *int { return flag.Int("rounds", byDefault, "turns that each side takes") }

// Seconds declares the -seconds flag.
func Seconds(byDefault int) *int {
	return flag.Int("seconds", byDefault, "length of one measured turn")
}

// Parse parses the command line, which may end with names of sections. It returns a function that reports whether a
// section is to run, as all are if none is named.
func Parse(sections ...string) (wanted func(section string) bool) {
	flag.Usage = func() {
		usage := []string{"usage:", filepath.Base(os.Args[0]), "[flags]"}
		for _, name := range sections {
			usage = append(usage, "["+name+"]")
		}
		fmt.Fprintln(os.Stderr, strings.Join(usage, " "))
		flag.PrintDefaults()
	}
	flag.Parse()
	for _, name := range flag.Args() {
		if !slices.Contains(sections, name) {
			flag.Usage()
			os.Exit(2)
		}
	}
	return func(section string) bool { return flag.NArg() == 0 || slices.Contains(flag.Args(), section) }
}

// Run gives body a Bed of its own, and ends the program if it fails.
func Run(body func(*testbed.Bed)) {
	if !testbed.Run(body) {
		os.Exit(1)
	}
}
