package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// handovers runs `walproxy handover`, and keeps the times.
type handovers struct {
	bed *testbed.Bed
	// commands has one for each heir.
	commands map[*node]*testbed.Process
	count    int
	times    map[condition][]time.Duration
}

// A handover is one run of the command.
type handover struct {
	*testbed.Process
	all   *handovers
	began time.Time
	// logged is the length of the earlier runs' output.
	logged int
}

func newHandovers(c *cluster) *handovers {
	h := &handovers{bed: c.bed, commands: map[*node]*testbed.Process{}, times: map[condition][]time.Duration{}}
	for _, n := range c.nodes {
		argv := []string{
			c.bed.Walproxy(), "handover",
			"--config", n.source.ConfigPath,
			"--standby", n.SuperuserConninfo(),
			"--timeout", (testbed.Patience / 2).String(), // so that it says what it was waiting for
		}
		h.commands[n] = c.bed.Spawn("handover-to-"+n.Name, argv, testbed.Stopped())
	}
	return h
}

func (h *handovers) start(heir *node) *handover {
	command := h.commands[heir]
	run := &handover{Process: command, all: h, logged: len(command.Log()), began: time.Now()}
	run.Launch()
	return run
}

// usualTime is that of the latest handover with every proxy well, or else a guess.
func (h *handovers) usualTime() time.Duration {
	if times := h.times[allWell]; len(times) > 0 {
		return times[len(times)-1]
	}
	return 200 * time.Millisecond
}

func (h *handovers) printTimes() {
	fmt.Printf("%7d handovers in all\n", h.count)
	for _, met := range slices.Sorted(maps.Keys(h.times)) {
		times := slices.Sorted(slices.Values(h.times[met]))
		fmt.Printf("%7d with %s: median %v, worst %v\n", len(times), met, times[len(times)/2], slices.Max(times))
	}
}

func (run *handover) output() string { return run.Log()[run.logged:] }

func (run *handover) hasFenced() bool { return strings.Contains(run.output(), "fenced ") }

// awaitFence looks more often than Bed.Until does, because the rest may take only milliseconds.
func (run *handover) awaitFence() {
	for run.Running() && !run.hasFenced() && time.Since(run.began) < testbed.Patience {
		time.Sleep(time.Millisecond)
	}
}

// finish returns the output. The soak asks for safe handovers alone, so none may fail.
func (run *handover) finish(met condition) string {
	status := run.Wait()
	elapsed := time.Since(run.began).Round(time.Millisecond)
	if status != 0 {
		run.all.bed.Fatalf("%s with %s exited %d after %v:\n%s", run.Name, met, status, elapsed, run.output())
	}
	run.all.count++
	run.all.times[met] = append(run.all.times[met], elapsed)
	fmt.Printf("%s took %v\n", run.Name, elapsed)
	return run.output()
}
