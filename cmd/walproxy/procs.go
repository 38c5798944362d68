package main

import (
	"os"
	"runtime"
)

// blockingThreads is about how many goroutines wait in system calls of their own.
const blockingThreads = 8

// Each of those keeps one of the runtime's processors. With none to spare, the
// runtime's monitor would wake every few microseconds to take them back.
func init() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + blockingThreads)
	}
}
