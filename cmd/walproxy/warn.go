package main

import (
	"fmt"
	"os"
	"sync"
)

// warned has the lines that are out. A command may connect again and again, or to several proxies alike.
var warned sync.Map

// warnOf prints what is amiss with a conninfo that a command was given.
func warnOf(source string, warnings []string) {
	for _, warning := range warnings {
		line := fmt.Sprintf("warning: %s: %s", source, warning)
		if _, isOut := warned.LoadOrStore(line, true); !isOut {
			fmt.Fprintln(os.Stderr, line)
		}
	}
}
