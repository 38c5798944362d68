// Package testbed runs real PostgreSQL servers and walproxy processes on
// loopback, on disks and links that can be slow or broken. Tests start with
// New, and programs with Run.
//
// Methods end the test when they fail, unless they return an error, so call
// them from the test's own goroutine. As root, everything runs as the user
// postgres, or else nobody. Children die with the process that started them.
//
// The environment can change three things:
//
//	PGBIN         the PostgreSQL bin directory; see scripts/tool for the default
//	WALPROXY      a binary to use instead of building ./cmd/walproxy
//	TESTBED_KEEP  if set, data directories and logs are not removed
package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
)

// T is the part of testing.TB that a Bed needs. Fatalf must not return.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// A Bed owns a scratch directory and everything that is started in it.
type Bed struct {
	T
	Dir string

	space     *workspace
	processes []*Process
	disks     []*Disk
	detached  bool
}

var bedCount atomic.Int64

// New returns an empty Bed, which is torn down with t. If t has failed by
// then, the end of every process's log is shown.
func New(t T) *Bed {
	t.Helper()
	b := &Bed{T: t}
	var err error
	b.space, err = sharedWorkspace()
	b.Must(err)
	// Short, because Unix sockets live here.
	b.Dir = filepath.Join(b.space.dir, fmt.Sprint(bedCount.Add(1)))
	b.Must(b.space.mkdir(b.Dir))
	t.Cleanup(b.tearDown)
	return b
}

// Must ends the test if err is not nil.
func (b *Bed) Must(err error) {
	b.Helper()
	if err != nil {
		b.Fatalf("%v", err)
	}
}

// Path names a file in the scratch directory.
func (b *Bed) Path(elements ...string) string {
	return filepath.Join(append([]string{b.Dir}, elements...)...)
}

// Mkdir makes a scratch directory that servers may use, and returns its path.
func (b *Bed) Mkdir(name string) string {
	b.Helper()
	b.Must(b.space.mkdir(b.Path(name)))
	return b.Path(name)
}

// WriteFile writes a file that only servers may read, and returns its path. A
// relative name is taken to be in the scratch directory.
func (b *Bed) WriteFile(name, content string) string {
	b.Helper()
	if !filepath.IsAbs(name) {
		name = b.Path(name)
	}
	b.Must(os.WriteFile(name, []byte(content), 0o600))
	b.Must(b.space.handOver(name))
	return name
}

func (b *Bed) tearDown() {
	if b.detached && !b.Failed() {
		b.space.keep()
		return
	}
	// Taken first, because the teardown itself fills logs with lost connections.
	var tails []string
	for _, p := range b.processes {
		tails = append(tails, p.logTail())
	}
	for _, disk := range b.disks {
		disk.ReleaseFlushes()
	}
	for _, p := range slices.Backward(b.processes) {
		p.discard()
	}
	if b.Failed() {
		for _, tail := range tails {
			b.Logf("%s", tail)
		}
	}
	for _, disk := range b.disks {
		if err := disk.unmount(); err != nil {
			b.Errorf("%v", err)
		}
	}
	if keepFiles {
		b.Logf("kept %s", b.Dir)
	} else if err := os.RemoveAll(b.Dir); err != nil {
		b.Errorf("%v", err)
	}
}
