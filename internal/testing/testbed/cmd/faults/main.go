// Command faults is the testbed's slow or broken disk and link. It runs apart
// from the tests so that neither their garbage collector nor the race detector
// blurs its timing.
//
//	faults exec KNOBS DIR PROGRAM [ARG...]   become PROGRAM, with its flushes trapped
//	faults disk KNOBS DIR                    answer trapped calls; started by exec
//	faults link KNOBS PORT TARGET_PORT       relay TCP on loopback
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
)

func init() { //nolint:gochecknoinits // only init runs on the first thread for certain
	// A seccomp filter and the parent-death signal both belong to one thread,
	// so exec has to stay on the first.
	if len(os.Args) > 1 && os.Args[1] == "exec" {
		runtime.LockOSThread()
	}
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "faults:", err)
		os.Exit(125)
	}
}

func run(args []string) error {
	runtime.GOMAXPROCS(1)
	switch {
	case len(args) >= 4 && args[0] == "exec":
		return execTrapped(args[1], args[2], args[3:])
	case len(args) == 3 && args[0] == "disk":
		return serveDisk(args[1], args[2])
	case len(args) == 4 && args[0] == "link":
		return serveLink(args[1], args[2], args[3])
	}
	return errors.New("usage: faults exec KNOBS DIR PROGRAM [ARG...] | disk KNOBS DIR | link KNOBS PORT TARGET_PORT")
}
