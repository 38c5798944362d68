package testbed

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
)

// Run gives a program that is not a test a Bed for the length of body, and
// reports whether all went well. Failures are printed on standard error.
func Run(body func(*Bed)) bool {
	var p program
	p.do(func() { body(New(&p)) })
	for _, cleanup := range slices.Backward(p.cleanups) {
		p.do(cleanup)
	}
	return !p.Failed()
}

// Detach lets the processes that are started from now on outlive the program,
// unless it fails. See StopScript.
func (b *Bed) Detach() { b.detached = true }

// StopScript writes a script that stops the processes now running and removes
// their files, and returns its path.
func (b *Bed) StopScript() string {
	b.Helper()
	var script strings.Builder
	script.WriteString(`stop() {
	# Its id may have passed to another process by now.
	while grep -qsF "$dir/" "/proc/$2/cmdline" && kill "-$1" "$2"; do sleep 0.2; done
}
`)
	fmt.Fprintf(&script, "dir='%s'\n", b.space.dir)
	for _, p := range slices.Backward(b.processes) {
		if p.Running() {
			fmt.Fprintf(&script, "stop %d %d # %s\n", p.quitSignal, p.PID(), p.Name)
		}
	}
	script.WriteString("rm -rf \"$dir\"\n")
	return b.WriteFile("stop", script.String())
}

// program is the T of Run.
type program struct {
	failed   atomic.Bool
	cleanups []func()
}

// do runs f on a goroutine of its own, for Fatalf to end.
func (p *program) do(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (p *program) Helper()          {}
func (p *program) Failed() bool     { return p.failed.Load() }
func (p *program) Cleanup(f func()) { p.cleanups = append(p.cleanups, f) }

func (p *program) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (p *program) Errorf(format string, args ...any) {
	p.failed.Store(true)
	p.Logf("FAILED: "+format, args...)
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}
