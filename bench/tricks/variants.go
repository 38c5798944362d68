package main

import (
	"os"
	"os/exec"

	"github.com/walproxy/walproxy/internal/testing/overlay"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// variant is the proxy with one low-level choice made the other way.
type variant struct {
	name  string
	edits []overlay.Edit
}

var variants = []variant{
	{name: "as built"},
	{"plain goroutines", []overlay.Edit{
		{File: streamFile, Old: "return s.bare().(*socket.Conn).Detach()", New: "return nil"},
		{File: streamFile, Old: "func (s *Stream) Serve(", New: plainServe + "func (s *Stream) unusedServe("},
	}},
	{"one flush lane", []overlay.Edit{
		{File: "buffer/flush.go", Old: "const MaxFlushes = 3", New: "const MaxFlushes = 1"},
	}},
	{"GOMAXPROCS not raised", []overlay.Edit{
		{File: "cmd/walproxy/procs.go", Old: "const blockingThreads = 8", New: "const blockingThreads = 0"},
	}},
}

const (
	streamFile = "internal/pgclient/stream.go"

	// plainServe reads through Go's poller on one goroutine, and wakes others to flush.
	plainServe = `
func (s *Stream) Serve(threads int, visit func([]byte) error, after func()) error {
	wake := make(chan struct{}, 1)
	defer close(wake)
	for range threads - 1 {
		go func() {
			for range wake {
				after()
			}
		}()
	}
	for {
		if err := s.Receive(visit); err != nil {
			return err
		}
		if s.frontend.ReadBufferLen() == 0 && len(wake) == 0 {
			wake <- struct{}{}
		}
	}
}
`
)

// build makes the variant's binary at a path.
func (v variant) build(bed *testbed.Bed, binary string) {
	scratch, err := os.MkdirTemp(bed.Path("."), "overlay")
	bed.Must(err)
	flag, err := overlay.Write(bed.ModuleRoot(), scratch, v.edits...)
	bed.Must(err)
	build := exec.Command("go", "build", flag, "-o", binary, "./cmd/walproxy")
	build.Dir = bed.ModuleRoot()
	build.Stderr = os.Stderr
	bed.Must(build.Run())
}
