package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

// A Process is a long-running program that can be stopped and started again.
// Its log covers all of its lives.
type Process struct {
	Name string

	bed        *Bed
	argv       []string
	disk       *Disk
	stopSignal syscall.Signal // asks for a clean shutdown
	quitSignal syscall.Signal // ends it at once, leaving nothing behind
	configure  func()         // writes its configuration
	ready      func() error

	cmd   *exec.Cmd
	ended <-chan struct{}
}

// Spawn starts any program. A bare name is one of PostgreSQL's.
func (b *Bed) Spawn(name string, argv []string, opts ...Option) *Process {
	b.Helper()
	o := gather(nil, opts)
	p := b.newProcess(name, o, argv...)
	p.startUnless(o.stopped)
	return p
}

func (b *Bed) newProcess(name string, o options, argv ...string) *Process {
	b.Helper()
	if slices.ContainsFunc(b.processes, func(p *Process) bool { return p.Name == name }) {
		b.Fatalf("two processes are named %s", name)
	}
	p := &Process{
		Name: name, bed: b, disk: o.disk,
		argv:       append([]string{b.locate(argv[0])}, argv[1:]...),
		stopSignal: syscall.SIGTERM, quitSignal: syscall.SIGKILL,
		configure: func() {}, ready: func() error { return nil },
	}
	b.processes = append(b.processes, p)
	return p
}

func (p *Process) startUnless(stopped bool) {
	p.bed.Helper()
	if !stopped {
		p.Start()
	}
}

// Start starts the process and waits until it serves.
func (p *Process) Start() {
	p.bed.Helper()
	p.Launch()
	p.WaitReady()
}

// Launch starts the process without waiting for it to serve.
func (p *Process) Launch() {
	b := p.bed
	b.Helper()
	if p.Running() {
		b.Fatalf("%s is already running", p.Name)
	}
	p.configure()
	argv := p.argv
	if p.disk != nil {
		argv = append([]string{b.faults(), "exec", p.disk.knobsPath, p.disk.Dir}, argv...)
	}
	log, err := os.OpenFile(p.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	b.Must(err)
	defer log.Close()

	cmd := b.command(context.Background(), argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr.Pdeathsig = p.quitSignal
	if b.detached {
		cmd.SysProcAttr.Pdeathsig = 0
		cmd.SysProcAttr.Setsid = true
	}
	ended, err := launch(cmd)
	b.Must(err)
	p.cmd, p.ended = cmd, ended
}

// WaitReady waits until a launched process serves.
func (p *Process) WaitReady() {
	p.bed.Helper()
	p.bed.Eventually(p.Name+" to start", func() error {
		p.bed.Helper()
		err := p.ready()
		if err != nil && !p.Running() {
			p.bed.Fatalf("%s ended as it started: %v", p.Name, p.cmd.ProcessState)
		}
		return err
	})
}

// Running reports whether the process has been started and has not ended.
func (p *Process) Running() bool { return p.cmd != nil && !isClosed(p.ended) }

// PID returns the id of the process's latest life.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal signals the process, but not its children.
func (p *Process) Signal(signal syscall.Signal) {
	p.bed.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.bed.Fatalf("signal %s: %v", p.Name, err)
	}
}

// Wait waits for the process to end, and returns its exit status, or -1 if a
// signal ended it.
func (p *Process) Wait() int {
	p.bed.Helper()
	p.bed.await(p.Name+" to exit", p.ended)
	return p.cmd.ProcessState.ExitCode()
}

// Stop asks for a clean shutdown, a fast one for PostgreSQL, and requires exit
// status 0.
func (p *Process) Stop() {
	p.bed.Helper()
	p.Signal(p.stopSignal)
	if p.Wait() != 0 {
		p.bed.Fatalf("%s did not stop cleanly: %v", p.Name, p.cmd.ProcessState)
	}
}

// Restart is Stop, then Start.
func (p *Process) Restart() {
	p.bed.Helper()
	p.Stop()
	p.Start()
}

// Kill is kill -9 for the process and all that it started, if it is running.
func (p *Process) Kill() {
	p.bed.Helper()
	p.bed.Must(p.kill())
}

func (p *Process) kill() error {
	if !p.Running() {
		return nil
	}
	// Stopped first, so that it neither forks nor reacts to its children's deaths.
	_ = p.cmd.Process.Signal(syscall.SIGSTOP)
	family := ProcessTree(p.PID())
	for _, pid := range family {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
	}
	return retry(func() error {
		if p.Running() || slices.ContainsFunc(family, isAlive) {
			return fmt.Errorf("%s survives SIGKILL", p.Name)
		}
		return nil
	})
}

// discard ends the process for good, and fails the test if it ever crashed.
func (p *Process) discard() {
	if p.Running() && p.quitSignal != syscall.SIGKILL {
		_ = p.cmd.Process.Signal(p.quitSignal)
		_ = p.cmd.Process.Signal(syscall.SIGCONT)
		select {
		case <-p.ended:
		case <-time.After(10 * time.Second):
		}
	}
	if err := p.kill(); err != nil {
		p.bed.Errorf("%v", err)
	}
	if report := crashReport(p.Log()); report != "" {
		p.bed.Errorf("%s crashed or raced:\n%s", p.Name, report)
	}
}
