package main

import (
	"os"
	"runtime"
)

// blockingThreads is about how many of a proxy's goroutines wait in system calls of their own.
const blockingThreads = 8

// raiseProcs gives each of those one of the runtime's processors to keep. With none
// to spare, the runtime's monitor would wake every few microseconds to take them
// back, and a commit would cost up to half as much CPU again (`make bench-tricks`).
func raiseProcs() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + blockingThreads)
	}
}
