package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// ProcessTree returns pid and all of its descendants.
func ProcessTree(pid int) []int {
	tree := []int{pid}
	for _, children := range readPerThread(pid, "children") {
		for _, child := range children {
			tree = append(tree, ProcessTree(int(child))...)
		}
	}
	return tree
}

// CPUTime returns how long the live threads of these processes have run.
func CPUTime(pids ...int) time.Duration {
	var total time.Duration
	for _, pid := range pids {
		for _, schedstat := range readPerThread(pid, "schedstat") {
			if len(schedstat) > 0 {
				total += time.Duration(schedstat[0])
			}
		}
	}
	return total
}

// readPerThread returns the numbers in one file of each thread. Threads may end
// at any moment, and then yield none.
func readPerThread(pid int, name string) (threads [][]int64) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/%s", pid, name))
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		var numbers []int64
		for field := range strings.FieldsSeq(string(text)) {
			if number, err := strconv.ParseInt(field, 10, 64); err == nil {
				numbers = append(numbers, number)
			}
		}
		threads = append(threads, numbers)
	}
	return threads
}

// PeakMemory returns the most bytes that the process has had resident.
func (p *Process) PeakMemory() int64 {
	p.bed.Helper()
	kilobytes, err := strconv.ParseInt(statusField(p.PID(), "VmHWM"), 10, 64)
	p.bed.Must(err)
	return kilobytes << 10
}

func isAlive(pid int) bool {
	state := statusField(pid, "State")
	return state != "" && state != "Z"
}

// statusField returns the first word of a field, or "" if the process is gone.
func statusField(pid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	for word := range strings.FieldsSeq(rest) {
		return word
	}
	return ""
}
